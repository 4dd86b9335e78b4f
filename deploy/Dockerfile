# From the repository's root: docker build -f deploy/Dockerfile -t elasticpy:local .
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY elasticpy elasticpy
RUN python -m venv /opt/elasticpy && /opt/elasticpy/bin/pip install --no-cache-dir '.[all]'

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home elasticpy
COPY --from=build /opt/elasticpy /opt/elasticpy
COPY deploy/init.py /opt/elasticpy/init.py
ENV PATH=/opt/elasticpy/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that Kubernetes can tell that it is not root.
USER 10001
# --app is looked up from here: copy your code in, in an image that starts FROM this one.
WORKDIR /app
ENTRYPOINT ["python", "-I", "-S", "/opt/elasticpy/init.py", "elasticpy"]
CMD ["worker"]
