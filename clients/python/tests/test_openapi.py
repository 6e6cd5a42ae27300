"""Holds the package to docs/openapi.json, and to the flags of `heddle run`."""

import dataclasses
import inspect
import json
import re
import time
from datetime import timedelta

import heddle
import jsonschema
import pytest
from cluster import REPOSITORY, cli
from heddle.files.inputs import prepare_files
from heddle.options import job_fields
from heddle.transport import TIMELINE_REMEDIES

API = json.loads((REPOSITORY / "docs/openapi.json").read_text())
SCHEMAS = API["components"]["schemas"]
ID = "application_1790000000000_0001"

EVERY_OPTION = {
    **dict.fromkeys(["name", "queue", "flow", "flow_version"], "word"),
    **dict.fromkeys(["priority", "vcores", "retries", "max_parallel", "flow_run"], 2),
    **dict.fromkeys(["tasks", "total_tasks"], 2),
    **dict.fromkeys(["no_requeue", "delegate", "application_folder", "gang", "mpi"], True),
    **dict.fromkeys(["outputs", "ports", "tags", "view_acl", "modify_acl"], ("word",)),
    **dict.fromkeys(["nodes", "racks", "labels", "prefer_nodes", "prefer_racks"], ("word",)),
    "affinity": ["node"],
    "after": [ID],
    "anti_affinity": ["rack:web"],
    "archives": [
        heddle.File(
            "file:///a.zip",
            pattern="a",
            executable=True,
            sha256="0" * 64,
            size=1,
            visibility="public",
        )
    ],
    "array": range(0, 16, 4),
    "attributes": {"arch": "arm64"},
    "chdir": "/mnt",
    "credentials": b"tokens",
    "disk": "1.5G",
    "env": {"A": "b"},
    "files": [heddle.File(b"small", "inline"), heddle.File(bytes(100_000), "uploaded")],
    "id": ID,
    "image": "registry.invalid/app:v1",
    "image_login": "@data/registry",
    "entrypoint": "/init",
    "mounts": ["/data:/data:ro"],
    "kill_grace": timedelta(seconds=9),
    "master": {"keep_containers": True},
    "memory": "2G",
    "notify": "http://127.0.0.1:1/hook",
    "resources": {"gpu": 1},
    "secrets": ["KEY", "@data/DB", {"secret": "ssh", "file": "keys/id"}],
    "secret_files": ["a/b=@data/DB"],
    "service_data": {"shuffle": b"data"},
    "strategy": "pack",
    "time_limit": "1h 30m",
    "timeout": 0.5,
}


def validate(value, schema):
    jsonschema.Draft202012Validator({**schema, "components": API["components"]}).validate(value)


def request_with(options):
    request = job_fields(options, heddle.JobOptions.__annotations__)
    return {**request, "command": ["true"], "files": prepare_files(request["files"], {})[0]}


def test_the_options_say_every_field_of_a_job_and_no_other():
    assert EVERY_OPTION.keys() == heddle.JobOptions.__annotations__.keys()
    full, without_master = request_with(EVERY_OPTION), request_with({"retries": 2})
    # An interactive job needs a terminal's client.
    fields = SCHEMAS["JobRequest"]["properties"].keys() - {"interactive"}
    assert full.keys() | without_master.keys() == fields
    assert {key for it in full["files"] for key in it} == SCHEMAS["LocalFile"]["properties"].keys()
    validate(full, SCHEMAS["JobRequest"])


def test_options_are_converted_to_the_fields_forms():
    expected = {
        "anti_affinity": [{"scope": "rack", "tag": "web"}],
        "array": "0-12:4",
        "disk_mb": 1536,
        "kill_grace_seconds": 9,
        "master": {"keep_containers": True, "max_attempts": 3},
        "memory_mb": 2048,
        "secrets": [
            {"secret": "KEY", "env": "KEY"},
            {"secret": "@data/DB", "env": "DB"},
            {"secret": "ssh", "file": "keys/id"},
            {"secret": "@data/DB", "file": "a/b"},
        ],
        "time_limit_seconds": 5400,
        "timeout_seconds": 1,
    }
    request = request_with(EVERY_OPTION)
    assert {field: request[field] for field in expected} == expected


def test_every_flag_of_heddle_run_has_an_option():
    flags = re.findall(r"^ +(?:-\w, )?--([\w-]+)", cli("run", "--help"), re.MULTILINE)
    renamed = {"memory_mb": "memory", "master_keeps_containers": "master"}
    names = {renamed.get(name, name) for name in (flag.replace("-", "_") for flag in flags)}
    about_the_terminal = {"detach", "prefix", "json", "help", "interactive", "tty"}
    known = {*heddle.JobOptions.__annotations__, *inspect.signature(heddle.Client).parameters}
    assert len(names) > 40
    assert {name for name in names if not {name, f"{name}s"} & known} == about_the_terminal


def test_the_list_has_every_filter():
    parameters = {it.get("name") for it in API["paths"]["/v1/applications"]["get"]["parameters"]}
    filters = inspect.signature(heddle.Client.jobs).parameters.keys() - {"self"}
    assert filters == parameters - {"cursor", "limit", None}


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (heddle.Status, "Application"),
        (heddle.Container, "Container"),
        (heddle.TaskCounts, "TaskCounts"),
    ],
)
def test_a_model_has_the_replys_fields_and_knows_which_are_optional(model, name):
    for field in dataclasses.fields(model):
        if field.name != "raw":
            assert field.name in SCHEMAS[name]["properties"]
            assert ("None" in str(field.type)) != (field.name in SCHEMAS[name]["required"])


def test_the_timelines_remedies_are_for_real_codes():
    assert TIMELINE_REMEDIES.keys() <= {*SCHEMAS["Code"]["enum"]}


def test_every_request_fits_its_route(client, requests):

    script = ["sh", "-c", "echo started | tee out; sleep 600"]
    files = [heddle.File(bytes(100_000), "data")]
    job = client.run(script, files=files, outputs=["out"], id=client.reserve_id())
    lines = job.follow(0)
    next(lines)
    job.fetch_outputs("running")
    job.update(priority=1, timeout="1h", queue="default")
    job.kill("enough")
    list(lines)
    job.wait().fetch_outputs("ended")
    job.rerun(failed=True).kill().spec()
    next(client.jobs(state="KILLED", since="1h"))
    with heddle.Executor(client, max_parallel=2) as executor, pytest.raises(ZeroDivisionError):
        executor._choose_chunksize(1000)
        list(executor.map(lambda n: time.sleep(600) if n else 1 / n, range(2)))

    used = set()
    for method, path, query, body, headers in requests:
        route = max(
            (it for it in API["paths"] if re.fullmatch(re.sub(r"{\w+}", "[^/]+", it), path)),
            key=lambda it: "{" not in it,
        )
        used.add(route)
        operation = API["paths"][route][method.lower()]
        parameters = [
            API["components"]["parameters"][it["$ref"].rpartition("/")[2]] if "$ref" in it else it
            for it in operation.get("parameters", [])
        ]
        schemas = {it["name"]: it["schema"] for it in parameters}
        for name, value in (query | headers).items():
            assert name in schemas, f"{method} {route} takes no {name}"
            if value is not None:
                validate(value, schemas[name])
        assert ("Idempotency-Key" in schemas) == ("Idempotency-Key" in headers), route
        if isinstance(body, bytes):
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            validate(json.loads(body), schema)
    assert len(used) >= 16, used
