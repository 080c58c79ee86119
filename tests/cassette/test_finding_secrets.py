"""Where secrets are learned, and what is left whole."""

import base64
from pathlib import Path

import pytest

from replay.secrets.redaction import Secrets, known_secrets

RANDOM = "q7Zr2LpX9vTb4KmW8sYd"
PLAIN = "correct-horse"


@pytest.mark.parametrize(
    "form",
    [
        "DB_PASSWORD=@",
        "export GROQ_KEY='@'",
        "A=1\\nAPI_TOKEN=@\\nB=2",
        "db:\n  password: @\n  port: 1",
        '{"clientSecret": "@", "id": 1}',
        '{\\"api_key\\": \\"@\\"}',
        "aws_secret_access_key = @",
        'secret_key: str = "@"',
        'os.environ["API_KEY"] = "@"',
        'os.getenv("API_KEY", "@")',
        "Client(api_key=SecretStr('@'))",
        'token := "@"',
        "'password' => '@',",
        "<password>@</password>",
        "- name: DB_PASSWORD\n  value: @",
        "mysql --password @ -h db",
        "machine db login me password @",
        "//registry.test/:_authToken=@",
        "Authorization: Bearer @",
        "Server=db;Pwd=@;Port=1",
        "İİİ \x1b[0mAPI_KEY=@\x1b[0m",
    ],
)
def test_a_random_value_is_found_where_it_is_assigned_and_then_anywhere(form):
    secrets = Secrets({})
    assert secrets.scrub(form.replace("@", RANDOM)) == form.replace("@", "[REDACTED]")
    assert secrets.scrub(f"It is {RANDOM}.") == "It is [REDACTED]."


@pytest.mark.parametrize(
    "text",
    [
        "password = get_password_v2(user1)",
        "api_key = self.s3_key_v2",
        'token = os.environ["GITHUB_TOKEN"]',
        "secret = base64.b64encode(x1)",
        'login(password="password123")',
        "API_KEY=your-api-key-here",
        "API_KEY=${OTHER_KEY_2}",
        "SECRET_KEY=$(openssl rand -hex 32)",
        "PWD=/tmp/a1b2c3/x9",
        "TOKEN_FILE=/run/x9/a1b2c3d4e5",
        "PASS: 04-higher-order.scm",
        f"key: {RANDOM}",
        f"next_page_token={RANDOM}",
        "password_hash = '5e884898da28047151d0e56f8dc6292773603d0d'",
        "commit 5e884898da28047151d0e56f8dc6292773603d0d",
        "max_tokens=100000000000",
    ],
)
def test_code_examples_and_hashes_stay_whole(text):
    assert Secrets({}).scrub(text) == text


def test_many_assigned_values_are_all_found_again():
    values = [f"x{number}Zr2LpX9vTb4KmW8sYd" for number in range(1000)]
    secrets = Secrets({})
    secrets.scrub("\n".join(f"API_KEY={value}" for value in values))
    assert set(secrets.scrub(" ".join(values)).split()) == {"[REDACTED]"}


@pytest.mark.parametrize(
    ("path", "content"),
    [
        (".env", "DB_PASSWORD=@"),
        (".env", "\ufeffexport DB_PASSWORD='@' # ours\r\nA=1\r\n"),
        (".env", 'not a setting\nDB_PASSWORD="@"\nDB_PASSWORD=another-one'),
        (".env", "# DB_PASSWORD=@"),
        (".env", "FIRST=correct\nDB_PASSWORD=${FIRST}-horse"),
        (".env.local", "DATABASE_URL=postgres://app:@@db/app"),
        ("services/api/.env.production", "DB_PASSWORD=@"),
        ("../.env", "DB_PASSWORD=@"),
    ],
)
def test_env_files_are_read_as_people_save_them(path, content, capsys):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.replace("@", PLAIN, 1).encode())
    assert known_secrets().scrub(f"say {PLAIN}") == "say [REDACTED]"
    assert capsys.readouterr().err == ""


def test_samples_and_harmless_settings_are_not_learned():
    Path(".env.example").write_text(f"DB_PASSWORD={PLAIN}")
    Path(".env").write_text(f"MODEL=claude-haiku-4-5\nAPI_KEY=your-key-here\nDB_PASSWORD=password\nAPP_ID={RANDOM}")
    text = f"{PLAIN} claude-haiku-4-5 your-key-here password, {RANDOM}"
    assert known_secrets().scrub(text) == text


def test_a_key_in_an_env_file_needs_no_telling_name():
    Path(".env").write_text(f"GROQ={RANDOM}")
    assert known_secrets().scrub(f"say {RANDOM}") == "say [REDACTED]"


@pytest.mark.parametrize(
    "words",
    [
        ["env", "DB_PASSWORD=@", "python"],
        ["agent", "--password", "@"],
        ["agent", "--api-key=@"],
        ["docker", "run", "--env=DB_PASSWORD=@"],
        ["agent", "postgres://app:@@db/app"],
        ["sh", "-c", "cd app && DB_PASSWORD='@' python agent.py; echo done"],
        ["--check", "PGPASSWORD=@ psql -c 'select 1'"],
        ["--check=curl -H 'Authorization: Bearer @' localhost"],
        ["--check", "mysql -p@"],
    ],
)
def test_a_commands_secrets_are_learned(words, monkeypatch):
    monkeypatch.setattr("sys.argv", [word.replace("@", PLAIN, 1) for word in words])
    assert known_secrets().scrub(f"say {PLAIN} to python") == "say [REDACTED] to python"


def test_the_env_file_beside_a_script_is_found(monkeypatch):
    Path("../elsewhere/src").mkdir(parents=True)
    Path("../elsewhere/src/agent.py").touch()
    Path("../elsewhere/.env").write_text(f"DB_PASSWORD={PLAIN}")
    monkeypatch.setattr("sys.argv", ["python", "../elsewhere/src/agent.py"])
    assert known_secrets().scrub(f"say {PLAIN}") == "say [REDACTED]"


def test_short_encoded_and_cut_off_values_are_found():
    secrets = Secrets({"DB_PASSWORD": "abc", "API_KEY": PLAIN})
    assert secrets.scrub("abc: DB_PASSWORD=abc") == "abc: DB_PASSWORD=[REDACTED]"
    assert secrets.scrub(base64.b64encode(PLAIN.encode()).decode()) == "[REDACTED]=="
    assert secrets.scrub(f"say {PLAIN[:10]}…") == "say [REDACTED]…"


@pytest.mark.parametrize("name", ["DB_PW", "DBPASS", "MYSQL_ROOT_PW", "API_CREDS"])
def test_a_password_under_a_short_name_is_found(name):
    assert Secrets({name: PLAIN}).scrub(f"say {PLAIN}") == "say [REDACTED]"
    assert Secrets({}).scrub(f"{name}={RANDOM}") == f"{name}=[REDACTED]"


def test_a_stock_password_in_an_env_file_leaves_code_and_prose_whole():
    Path(".env").write_text("DB_PASSWORD=postgres\nJWT_SECRET=testing\nDB_URL=postgres://postgres:postgres@db/app\n")
    text = "import numpy.testing  # for the postgresql driver"
    assert known_secrets().scrub(text) == text
