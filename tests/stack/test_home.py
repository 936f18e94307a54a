"""Ray's processes use the logins in the user's home folder."""

import json
import os
import subprocess

import httpx
from sqlalchemy import URL, make_url

from adloom.infra.ray_node import free_port

# As with SSO, the login is found through HOME.
AWS_CONFIG = """[default]
credential_process = sh -c 'cat "$HOME/login.json"'
"""


def test_a_replica_reaches_postgres_and_s3_with_the_logins_in_home(folder, new_folder, clicks):
    folder.model(clicks(), rollout={"shadow": False, "canary": []}).ship()
    folder.close()
    environment = dict(os.environ)
    home = new_folder()
    url = make_url(environment["ADLOOM_DATABASE_URL"])
    home.write(".pgpass", f"*:*:*:{url.username}:{url.password}\n").chmod(0o600)
    without_password = URL.create(url.drivername, url.username, None, url.host, url.port, url.database)
    login = {
        "Version": 1,
        "AccessKeyId": environment.pop("AWS_ACCESS_KEY_ID"),
        "SecretAccessKey": environment.pop("AWS_SECRET_ACCESS_KEY"),
    }
    home.write("login.json", json.dumps(login))
    home.write(".aws/config", AWS_CONFIG)
    environment["HOME"] = str(home.root)
    environment["ADLOOM_DATABASE_URL"] = str(without_password)
    environment["ADLOOM_STATE"] = str(new_folder().root)  # with no cached bundle
    port = free_port()
    with folder.start("up", "--port", port, "--no-worker", stdout=subprocess.PIPE, env=environment) as up:
        try:
            assert "Serving on" in up.stdout.readline()
            body = {"rows": [{"x": 1, "c": "c1"}]}
            answer = httpx.post(f"http://127.0.0.1:{port}/v1/models/m/predict", json=body, trust_env=False, timeout=60)
        finally:
            up.terminate()
    assert answer.json()["version"] == 1
    assert sorted(path.name for path in home.root.iterdir()) == [".aws", ".pgpass", "login.json"]
