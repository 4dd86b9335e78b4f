apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - zookeeper.yaml
  - settings.yaml
  - worker.yaml
  - console.yaml
images:
  # Your own image: one that starts FROM deploy/Dockerfile's, with your jobs in /app.
  - name: elasticpy
    newName: registry.example.com/shop-jobs
    newTag: "1"
