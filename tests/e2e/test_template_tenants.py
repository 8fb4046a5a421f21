"""Each tenant's templates and builds, beside the shared ones."""

import json
import uuid

import pytest
from harness.builds import Build, run, stage, upload
from harness.e2b import run_cli
from harness.images import Image, busybox_layer
from harness.tenant import Tenant
from harness.timing import eventually


@pytest.fixture
def one(server):
    with Tenant(server) as tenant:
        yield tenant


@pytest.fixture
def other(server):
    with Tenant(server) as tenant:
        yield tenant


@pytest.fixture
def name(api):
    """For the operator's own template and a shared one, which are deleted afterwards."""
    chosen = f"t-{uuid.uuid4().hex[:8]}"
    yield chosen
    for _ in ("own", "shared"):
        api.delete(f"/v1/templates/{chosen}")


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("image") / "small.tar"
    Image([busybox_layer()]).copy_to(f"docker-archive:{path}:small:1")
    return path.read_bytes()


@pytest.fixture
def build(name, archive):
    """Builds the template with WHOSE set, and boots nothing."""

    def build_as(api, whose, **fields):
        small = stage(upload(api, archive), {"kind": "env", "variables": {"WHOSE": whose}}, kind="archive")
        return Build.start(api, name, small, lazy=True, **fields).end()

    return build_as


def whose(api, reference):
    reply = api.get(f"/v1/templates/{reference}")
    return None if reply.status == 404 else reply.expect().json["variants"][0]["env"]["WHOSE"]


def test_a_tenants_template_is_its_own_and_hides_a_shared_one(api, one, other, name, archive, build):
    private = build(one.api, "one", aliases=[f"{name}-alias"])
    references = [name, f"{name}-alias", f"{name}@{private['digest']}", f"{name}:{private['id']}"]
    assert [whose(one.api, each) for each in references] == ["one"] * 4
    assert [whose(other.api, each) for each in references] == [None] * 4
    other.api.delete(f"/v1/templates/{name}").error(404)
    other.api.get(f"/v1/template-builds/{private['id']}").error(404)
    assert other.api.list_all("/v1/template-builds") == []
    assert "no template" in Build.start(other.api, "child", stage(name, kind="template_name")).failure()
    uploaded = stage(upload(one.api, archive), kind="archive")
    assert "nothing is uploaded" in Build.start(other.api, "child", uploaded).failure()

    build(api, "shared", shared=True)
    assert [whose(each, name) for each in (one.api, other.api, api)] == ["one", "shared", "shared"]
    assert [each["name"] for each in one.api.list_all("/v1/templates")].count(name) == 1
    other.api.delete(f"/v1/templates/{name}").error(403)
    other.api.post(
        "/v1/template-builds", {"name": name, "shared": True, "plan": {"stages": [uploaded]}}
    ).error(403)
    one.api.delete(f"/v1/templates/{name}").expect(204)
    assert whose(one.api, name) == "shared"


def test_a_step_is_cached_for_its_own_tenant_only(one, other):
    def is_cached(tenant):
        made = Build.start(tenant.api, "cached", stage("base", run("true"), run("false")))
        made.failure()
        return "cached" in made.log()

    assert [is_cached(each) for each in (one, one, other)] == [False, True, False]


def test_an_operator_publishes_with_e2bs_command(server, api, one, name, build):
    def e2b(*arguments):
        done = run_cli(server, "template", *arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def set_public(client, is_public):
        return client.request("PATCH", f"/v2/templates/{name}", {"public": is_public}).status

    build(api, "first", tags=["v1", "old"])
    build(api, "second")
    assert whose(one.api, name) is None
    e2b("publish", "--yes", name)
    assert (whose(one.api, f"{name}:old"), whose(one.api, name)) == ("first", "second")
    assert {each["templateID"]: each["public"] for each in json.loads(e2b("list", "--format", "json"))}[name]
    sandbox = one.create(template=name)
    assert set_public(one.api, False) == 403

    build(api, "third")
    server.cli.output("template", "tag", "--remove", name, "old")
    assert whose(one.api, name) == "second"
    assert set_public(api, True) == 200
    assert [whose(one.api, f"{name}:{tag}") for tag in ("old", "v1", "latest")] == [None, "first", "third"]
    assert len(one.api.get(f"/v1/templates/{name}").json["variants"]) == 2

    assert set_public(api, False) == 200
    assert (whose(one.api, name), whose(api, name)) == (None, "third")
    assert set_public(api, True) == 200
    e2b("delete", "--yes", name)
    assert (whose(one.api, name), whose(api, name)) == (None, None)
    assert sandbox.run("echo $WHOSE") == "second"

    build(one.api, "one")
    assert set_public(one.api, True) == 403
    build(api, "shared", shared=True)
    assert set_public(api, False) == 409
    build(api, "own")
    assert (set_public(api, True), set_public(api, False)) == (409, 200)
    assert whose(api, name) == "own"
    api.delete(f"/v1/templates/{name}").expect(204)
    assert whose(api, name) == "shared"


def test_a_build_counts_as_a_sandbox_and_waits_only_for_other_builds(one):
    def endless():
        return Build.start(one.api, "endless", stage("base", run("echo begun; sleep 100000")))

    def await_line(build, start):
        eventually(lambda: any(line.startswith(start) for line in build.log()), f"the line '{start}'")

    one.set_quota("--cpus", 1)
    first = endless()
    await_line(first, "begun")
    assert one.usage()["holds"]["vcpus"] == 1
    one.api.post("/v1/sandboxes", {"template": "base"}).error(429)

    second, third = endless(), endless()
    for waiting in (second, third):
        await_line(waiting, "waiting for another build")
    one.api.post(f"{third.path}:cancel").expect()
    third.end("cancelled")
    assert "begun" not in second.log()
    one.api.post(f"{first.path}:cancel").expect()
    await_line(second, "begun")
    one.api.post(f"{second.path}:cancel").expect()
    assert one.usage()["holds"]["vcpus"] == 0

    one.create()
    assert endless().end("failed")["error"]["code"] == "quota_exceeded"
    only_a_boot = Build.start(one.api, "booted", stage("base"))
    assert "quota" in only_a_boot.failure()
