"""Secrets that are read at each use from a real Vault, and from moto's emulation of AWS Secrets Manager."""

import json
from contextlib import contextmanager

from harness.egress import API, OTHER, WELCOME, curl, only
from harness.key_services import AWS_CREDENTIALS, Moto, Vault


@contextmanager
def restarted(server, env, **settings):
    server.stop()
    server.env = env
    server.start(**settings)
    try:
        yield
    finally:
        server.env = {}
        server.restart()


def test_a_secret_from_vault(online, world):
    vault, private = Vault(), f"https://{API}/private"
    with restarted(online, {"VAULT_TOKEN": vault.token}, vault_address=vault.address):
        climbing = online.cli.run("secret", "set", "kept", "--host", API, "--vault", "../other/api")
        assert climbing.returncode == 1
        online.cli.output("secret", "set", "kept", "--host", API, "--vault", "api")
        sandbox = online.create(secrets=["kept"])
        with vault:
            for value in ("first-value", "second-value"):
                world.site.token = value
                vault.call("secret/data/spaceport/default/api", {"data": {"value": value}})
                assert curl(sandbox, private) == WELCOME

            vault.call("sys/mounts/old", {"type": "kv"})
            world.site.token = "in-version-one"
            vault.call("old/default/api", {"key": world.site.token})
            online.restart(vault_address=vault.address, vault_secret_prefix="old/{tenant}")
            assert "no text field 'value'" in curl(sandbox, private)
            online.cli.output("secret", "set", "kept", "--vault", "api", "--field", "key")
            assert curl(sandbox, private) == WELCOME
        assert curl(sandbox, private).endswith("Rule: secret:kept\n 403")


def test_credential_rules_with_aws_secrets_manager(online, world):
    world.site.token = "value-in-aws"
    with (
        Moto() as moto,
        restarted(
            online, AWS_CREDENTIALS, aws_secret_prefix="spaceport/{tenant}", aws_secrets_endpoint=moto.address
        ),
    ):
        aws = moto.client("secretsmanager")
        arn = aws.create_secret(Name="spaceport/default/api", SecretString="Bearer value-in-aws")["ARN"]
        route = "/v1/credential-references"
        body = {"provider": "aws_secrets_manager", "request_id": "1", "secret_arn": arn}
        reference = online.api.post(route, body).expect(201).json["credential_reference_id"]
        assert online.api.post(route, body).expect(201).json["credential_reference_id"] == reference
        online.api.post(route, body | {"secret_arn": arn + "x"}).error(409)
        online.api.post(route, body | {"secret_arn": arn.replace("/default/", "/other/")}).error(403)
        online.api.post(route, body | {"value": "x"}).error(422)

        rule = {
            "rule_id": "api",
            "destination": {"exact_host": API, "path_prefix": "/private"},
            "credential_header_bindings": [
                {"header_name": "Authorization", "credential_reference_id": reference}
            ],
            "supported_http_methods": ["GET"],
        }
        sandbox = online.create(
            network_policy=only(API, tls_interception="on", network_credential_rules=[rule])
        )
        assert curl(sandbox, f"https://{API}/private") == WELCOME
        assert curl(sandbox, f"-d x https://{API}/private").endswith("401")

        world.site.token = "the-next-value"
        aws.put_secret_value(SecretId=arn, SecretString=json.dumps({"key": world.site.token}))
        online.cli.output("secret", "set", "aws", "--host", OTHER, "--aws", arn, "--field", "key")
        online.cli.output("policy", "set", sandbox.id, "--secret", "aws")
        assert curl(sandbox, f"https://{OTHER}/private") == WELCOME
        aws.delete_secret(SecretId=arn, ForceDeleteWithoutRecovery=True)
        assert curl(sandbox, f"https://{OTHER}/private").endswith("Rule: secret:aws\n 403")
        assert curl(sandbox, f"https://{API}/private").endswith(f"Rule: secret:{reference}\n 403")

        online.api.delete(f"{route}/{reference}").error(412)
        sandbox.delete()
        online.api.delete(f"{route}/{reference}").expect(204)
