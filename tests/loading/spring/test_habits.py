"""Files are read as Spring Boot and ElasticJob read them, or a notice says where they are not."""

import os

import pytest

from elasticpy.errors import ConfigError
from elasticpy.loading.spring.files import load_file
from elasticpy.loading.spring.summary import summarize

NAMESPACE = "elasticjob.regCenter.namespace"
JOB = "elasticjob.jobs.a"
PROD = "spring.config.activate.on-profile=prod"


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SPRING_", "ELASTICJOB_"))]:
        monkeypatch.delenv(name)

    def load(*lines, profiles=None, **beside):
        for profile, text in beside.items():
            (tmp_path / f"application-{profile}.yml").write_text(text)
        (tmp_path / "application.properties").write_text("\n".join(lines), "utf-8")
        return load_file(tmp_path / "application.properties", profiles)

    return load


@pytest.mark.parametrize("key", ["active", "include", "default", "group.default", "variable"])
def test_a_misspelt_profile_gets_a_notice_however_it_is_chosen(load, monkeypatch, key):
    if key == "variable":
        monkeypatch.setenv("SPRING_PROFILES_ACTIVE", "PROD")
    file = load(f"{NAMESPACE}=dev", f"spring.profiles.{key}=PROD", prod=f"{NAMESPACE}: prod")
    (notice,) = file.notices
    assert notice.endswith("Nothing is set for the profile 'PROD'. Did you mean 'prod'?")


def test_a_group_and_a_list_of_profiles_get_no_notice(load):
    lines = f"{NAMESPACE}=dev", "spring.profiles.group.live=prod"
    file = load(*lines, profiles=["live,prod"], prod=f"{NAMESPACE}: prod")
    assert (file.namespace, file.notices) == ("prod", [])


def test_a_profiles_own_file_includes_others_which_outrank_it(load):
    file = load(
        f"{NAMESPACE}=dev",
        "spring.profiles.active=prod,last",
        prod=f"spring.profiles.include: [jobs]\n{NAMESPACE}: prod",
        jobs="next: deep\nspring.profiles.include: ${next},prod",
        deep=f"{NAMESPACE}: deep",
    )
    assert (file.profiles, file.namespace) == (["prod", "jobs", "deep", "last"], "deep")


@pytest.mark.parametrize(
    ("condition", "profiles", "namespace"),
    [
        ("prod", ["prod"], "included"),
        ("prod", ["test"], "dev"),
        ("prod & eu", ["prod", "eu"], "included"),
        ("!prod", ["eu"], "included"),
        ("!prod", ["eu", "prod"], "dev"),
    ],
)
def test_a_document_includes_a_profile_only_if_it_applies(load, condition, profiles, namespace):
    lines = [f"{NAMESPACE}=dev", "#---", f"spring.profiles={condition}"]
    lines.append("spring.profiles.include[]=jobs")
    assert load(*lines, profiles=profiles, jobs=f"{NAMESPACE}: included").namespace == namespace


def test_every_documents_include_counts(load):
    lines = ["spring.profiles.include=a", "#---", "spring.profiles.include=b"]
    assert load(*lines, a=f"{NAMESPACE}: a").namespace == "a"


@pytest.mark.parametrize("key", ["active", "default", "group.prod"])
def test_a_profiles_own_file_is_told_that_it_cannot_choose_profiles(load, key):
    file = load(f"{NAMESPACE}=dev", profiles=["prod"], prod=f"spring.profiles.{key}: x")
    [notice] = file.notices
    assert f"application-prod.yml, line 1: spring.profiles.{key} is ignored" in notice


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("Daily:\\ ", "Daily: "),
        ("Daily:\\  \t", "Daily: "),
        ("Daily:\\\t", "Daily:\t"),
        ("Daily:\\\u3000", "Daily:\u3000"),
        ("C:\\\\ ", "C:\\"),
        ("C:\\\\\\ ", "C:\\ "),
        ("a \\\n  #b\\ ", "a #b "),
        ("a\\\n", "a"),
    ],
)
def test_only_a_backslash_at_the_very_end_joins_the_next_line(load, typed, value):
    keys = load(f"{JOB}.jobParameter={typed}", f"{JOB}.cron=0 0 3 * * ?").jobs["a"].keys
    assert keys == {"jobParameter": value, "cron": "0 0 3 * * ?"}


def test_a_flaw_in_an_item_of_a_list_is_not_hidden_by_a_later_item(load):
    with pytest.raises(ConfigError, match=r"line 1.*without four hex digits"):
        load(f"{JOB}.jobListenerTypes[0]=C:\\users", f"{JOB}.jobListenerTypes[1]=b")


def test_a_space_that_may_have_broken_a_continuation_gets_a_notice(load):
    notices = load(f"{JOB}.jobParameter=a,\\ ", "  b").notices
    assert "line 1: A backslash and a space" in notices[0]


@pytest.mark.parametrize(
    ("between", "splits"),
    [
        ("#---", True),
        ("!--- \t", True),
        ("#---\n#---", True),
        ("# above\n\n#---", True),
        ("! above\n#---", True),
        ("# above\n#---", False),
        ("!above\n!---", False),
        ("#---\n# below", False),
        ("#---\n\n! below", False),
        ("#---\n# title\n#---", False),
        ("  #---", False),
    ],
)
def test_documents_are_split_where_spring_splits_them(load, between, splits):
    lines = [f"{NAMESPACE}=dev", "#---", PROD, between, "elasticjob.regCenter.serverLists=prod:1"]
    assert load(*lines).zk == ("prod:1" if splits else None)
    notices = load(*lines, profiles=["prod"]).notices
    assert any("begins no new document" in notice for notice in notices) != splits


def test_keys_that_fall_under_a_profile_for_want_of_a_split_name_the_separator(load):
    lines = [f"{JOB}.cron=0 0 3 * * ?", "# Production", "#---", PROD]
    with pytest.raises(ConfigError, match=r"sets nothing.*\n.*line 3: This #--- begins no new"):
        load(*lines)
    (notice,) = load(f"{NAMESPACE}=dev", "#---", *lines).notices
    assert "line 5: This #--- begins no new" in notice


def test_a_key_given_twice_for_want_of_a_split_names_the_separator(load):
    with pytest.raises(ConfigError, match=r"given twice.*\n.*line 2: This #--- begins no new"):
        load(f"{NAMESPACE}=dev", "#---", "# Production", PROD, f"{NAMESPACE}=prod")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("spring.config.import[0]=a.yml", "spring.config.import is not followed"),
        ("spring.config.additional-location=/etc/", "additional-location is not followed"),
        ("spring.cloud.nacos.config.server-addr=a:1", "nacos.config is not followed"),
        ("elasticjob.regCenter.digest=ENC(a:b)", "not decrypted"),
        ("elasticjob.regCenter.username=me", "is for etcd"),
    ],
)
def test_a_key_that_we_do_not_follow_gets_a_notice(load, line, said):
    [notice] = load(f"{NAMESPACE}=dev", line).notices
    assert "line 2" in notice
    assert said in notice


def test_files_and_variables_that_only_spring_reads_get_a_notice(load, tmp_path, monkeypatch):
    (tmp_path / "application.yml").touch()
    for name in ("ELASTICJOB_REGCENTER_DIGEST", "ELASTICJOB_USED", "SPRING_PROFILES_INCLUDE"):
        monkeypatch.setenv(name, "hunter2")
    beside, override, include = load(NAMESPACE + "=${ELASTICJOB_USED}").notices
    assert "application.yml too" in beside
    assert "ELASTICJOB_REGCENTER_DIGEST overrides nothing" in override
    assert "SPRING_PROFILES_INCLUDE" in include
    assert "hunter2" not in override


@pytest.mark.parametrize("family", ["dingtalk", "wechat"])
@pytest.mark.parametrize("ending", ["Timeout", "-timeout", "TimeoutMillisecond"])
def test_alert_timeouts_are_read_as_elasticjobs_examples_spell_them(load, family, ending):
    prefix = f"props.{family}"
    file = load(f"{JOB}.{prefix}.connect{ending}=2000", f"{JOB}.{prefix}.read{ending}=4000")
    assert file.jobs["a"].local == {
        f"{prefix}.connectTimeoutMilliseconds": "2000",
        f"{prefix}.readTimeoutMilliseconds": "4000",
    }


def test_the_registrys_type_and_a_timeout_of_0_mean_the_defaults(load):
    section = "elasticjob.reg-center"
    file = load(f"{section}.type=zookeeper", f"{section}.session-timeout-milliseconds=0")
    assert (file.session_timeout, file.notices) == (None, [])


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        (["elasticJobClass=com.shop.Report"], True),
        (["elasticJobType=SCRIPT", "props.script.command.line=true"], True),
        (["elasticJobClass=com.shop.Report", "misfire=true"], False),
        (["elasticJobClass=shop:report"], False),
    ],
)
def test_check_tells_a_java_job_that_misfire_has_another_default(load, lines, told):
    notices = summarize(load(*(f"{JOB}.{line}" for line in lines)))["notices"]
    assert any("misfire is not given" in notice for notice in notices) == told


@pytest.mark.parametrize(
    ("given", "other"),
    [
        ("application.yml", "config/application-prod.yml"),
        ("application.yml", "bootstrap.properties"),
        ("config/application.yml", "application.yml"),
        ("config/application.yml", "application-prod.yaml"),
    ],
)
def test_a_file_that_only_spring_would_read_gets_a_notice(tmp_path, given, other):
    (tmp_path / "config").mkdir()
    (tmp_path / given).write_text(f"spring.profiles.active: prod\n{NAMESPACE}: dev")
    assert not any("would read" in notice for notice in load_file(tmp_path / given).notices)
    (tmp_path / other).write_text(f"{NAMESPACE}: prod")
    assert any(f"{other} too" in notice for notice in load_file(tmp_path / given).notices)
