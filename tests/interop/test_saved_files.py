"""Files as people save them and values as people paste them: the clean one's result, or the cause."""

import hashlib
import json
import subprocess

import httpx
import pytest
from harness import until
from network import HERE, PATIENCE

SOMEONE = "did:key:z6MkiTBz1ymuepAQ4HEHYSF1H8quG5GLVVQR3djdX3mDooWp"
COUNTER = str(HERE / "../../examples/counter/skills.toml")
SKILLS = '''[[skill]]
name = "répéter"
description = """Répète
la requête"""
command = ["sh", "l'écho du jour.sh"]
'''


def windows(text):
    return text.replace("\n", "\r\n")


READABLE = {
    "clean": str.encode,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: windows(text).encode(),
    "no final newline": lambda text: text.removesuffix("\n").encode(),
    "UTF-16, as PowerShell writes it": lambda text: windows("\ufeff" + text).encode("utf-16-le"),
    "UTF-16, big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}
# No encoding is guessed. The accent makes any text differ from its UTF-8.
UNREADABLE = [
    lambda text: ("é" + text).encode("cp1252"),
    lambda text: text.encode("utf-32"),
    lambda text: text.encode("utf-16-le"),
]
PASTES = [" {} ", "{}\r\n", '"{}",', "'{}'", "“{}”", "`{}`", "<{}>", "\u200b{}\u00a0", "{}#key-1"]


class Refusal(Exception):
    """The message of a command that failed with `invalid_input`."""


def keryx(node, *arguments, stdin=b""):
    done = subprocess.run([*node.command, *arguments], input=stdin, capture_output=True, check=False)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    if done.returncode:
        assert lines[-1]["error"]["code"] == "invalid_input", lines
        raise Refusal(lines[-1]["error"]["message"])
    return lines


def however_saved(file, text, read, named=None):
    """What `read` gives, which must be the same for each way of saving `text` in `file`."""
    results = {}
    for form, save in READABLE.items():
        file.write_bytes(save(text))
        results[form] = read()
    assert results == dict.fromkeys(READABLE, results["clean"])
    for save in UNREADABLE:
        file.write_bytes(save(text))
        with pytest.raises(Refusal, match=f"{named or file.name}.*save it as UTF-8"):
            read()
    return results["clean"]


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "Mes données (copie)").mkdir()
    (folder / "l'écho du jour.sh").write_text("cat")
    return folder


@pytest.fixture
def lone(node, folder):
    return node(f"{folder.name}/chez moi", "--listen", "127.0.0.1:0")


@pytest.fixture
def echo(lone, folder):
    (folder / "echo.toml").write_text(SKILLS)
    return keryx(lone, "agent", "add", "écho", "--allow", "anyone", "--skills", folder / "echo.toml")[0][
        "did"
    ]


def test_the_configuration(lone):
    def started():
        return keryx(lone, "run", *lone.flags, "--supervised")[0]["network"]

    lone.stop()
    text = '# Réglages\nnetwork = "marée"\n\n[limits]\nhops = 3\n'
    assert however_saved(lone.home / "keryx.toml", text, started) == "marée"


def test_a_skills_file_gives_one_card_and_so_one_protocol(lone, folder):
    def served():
        [agent] = keryx(lone, "agent", "add", "écho", "--allow", "anyone", "--skills", file)
        [answer] = keryx(lone, "call", agent["did"], "répéter", '"ça"')
        keryx(lone, "agent", "remove", "écho")
        return agent["skills"][0]["description"], answer["result"], answer["protocol"]

    file = folder / "compétences à moi.toml"
    assert however_saved(file, SKILLS, served)[:2] == ("Répète\nla requête", "ça")


def test_an_agents_file(lone, echo, folder):
    def applied():
        keryx(lone, "apply", file)
        [agent] = keryx(lone, "agent", "show", "zoé")
        keryx(lone, "agent", "remove", "zoé")
        return agent["description"], agent["allow"], agent["skills"][0]["name"]

    file = folder / "agents.toml"
    text = f'[[agent]]\nname = "zoé"\ndescription = """À\nvous"""\nskills = "echo.toml"\nallow = "{echo}"\n'
    assert however_saved(file, text, applied) == ("À\nvous", [echo], "répéter")


def test_a_policy_when_it_is_given_and_when_it_changes(lone, echo, folder):
    def explained():
        [verdict] = keryx(lone, "agent", "explain", "écho", SOMEONE, "répéter")
        return verdict["allowed"], verdict["reason"]

    def given():
        keryx(lone, "agent", "update", "écho", "--policy", "none")
        keryx(lone, "agent", "update", "écho", "--policy", file)
        return explained()

    file = folder / "règles.toml"
    text = f'version = 1\n\n[[rule]]\nskills = "répéter"\ndeny = " {SOMEONE}#key-1"\n'
    allowed, reason = however_saved(file, text, given)
    assert not allowed and "règles.toml, line 3" in reason

    file.write_text(text)
    given()
    file.write_bytes(text.encode("cp1252"))
    until("the warning", lambda: "save it as UTF-8" in lone.warnings(), PATIENCE)
    assert explained() == (allowed, reason)
    file.write_bytes(windows("version = 1\n").encode("utf-16"))
    until("the new policy", lambda: explained()[0], PATIENCE)


def test_a_task(lone, folder):
    def agreed():
        return keryx(lone, "negotiate", did, "--task", file)[0]["sha256"]

    file, did = (
        folder / "tâche.json",
        keryx(lone, "agent", "add", "c", "--allow", "anyone", "--skills", COUNTER)[0]["did"],
    )
    [skill] = keryx(lone, "describe", did)[0]["skills"]
    task = {key: skill[key] for key in ("name", "description", "input", "output")}
    protocol = keryx(lone, "call", did, "count-words", '{"text": "a"}')[0]["protocol"]
    assert however_saved(file, json.dumps(task, indent=2) + "\n", agreed) == protocol


def test_a_scenario(lone, folder):
    def ran():
        [summary] = keryx(lone, "testnet", "run", file, "--out", folder / "résultats")
        return summary["description"], [(one["expected"], one["held"]) for one in summary["expectations"]]

    file = folder / "scénario un.toml"
    text = (
        'version = 1\ndescription = """Un\nété"""\n[params]\nn = 2\n'
        '[[group]]\nname = "pairs"\nnodes = "$n"\nagents = { echo = 1 }\n'
        '[[step]]\ndo = "call"\ncount = 1\n[[expect]]\nfigure = "call.success"\nat_least = 1\n'
    )
    description, [(_, held)] = however_saved(file, text, ran)
    assert (description, held) == ("Un\nété", True)


def test_nicknames(lone):
    text = f'version = 1\n[nicknames]\n"zoé" = "<{SOMEONE}>"\n'
    listed = however_saved(lone.home / "nicknames.toml", text, lambda: keryx(lone, "nickname", "list"))
    assert listed == [{"name": "zoé", "did": SOMEONE}]


def test_a_routine(lone, echo, folder):
    def answered():
        [added] = keryx(lone, "protocol", "add", folder / "pd.md", "--routine", file, "--as", "écho")
        [answer] = keryx(lone, "call", echo, "--protocol", added["sha256"], "été")
        keryx(lone, "protocol", "remove", added["sha256"], "--as", "écho")
        return answer["result"]

    (folder / "pd.md").write_text("Say it back.")
    file = folder / "routine à moi.js"
    text = '// Répète\nfunction handle(text, skills) {\n  return `à\n${skills["répéter"](text)}`;\n}\n'
    assert however_saved(file, text, answered) == "à\nété"


def test_a_protocol_document_keeps_its_bytes(lone, folder):
    file, text = folder / "marée haute.md", "---\nname: Marée\n---\nDis l'heure.\n"
    for form, save in READABLE.items():
        file.write_bytes(saved := save(text))
        if "UTF-16" in form:
            with pytest.raises(Refusal, match=f"{file.name}.*UTF-8"):
                keryx(lone, "protocol", "add", file)
            continue
        for verb in "hash", "add":
            [protocol] = keryx(lone, "protocol", verb, file)
            assert (protocol["sha256"], protocol["name"]) == (hashlib.sha256(saved).hexdigest(), "Marée")
        show = ["keryx", "--home", lone.home, "protocol", "show", protocol["sha256"]]
        assert subprocess.run(show, capture_output=True, check=True).stdout == saved


def test_an_owners_key_credential_and_revocation(lone, folder):
    def shown():
        keryx(lone, "agent", "update", "default", "--credential", "none")
        return keryx(lone, "agent", "update", "default", "--credential", file)[0]["credential"]["owner"]

    key, file = folder / "clé.key", folder / "reçu.txt"
    [owner] = keryx(lone, "owner", "new", key)
    [issued] = keryx(lone, "owner", "issue", key, lone.did)
    [revoked] = keryx(lone, "owner", "revoke", key, SOMEONE, "--offline")
    credential = issued["credential"]
    for text in json.dumps(issued), f"{credential[:76]}\n{credential[76:]}":
        assert however_saved(file, text + "\n", shown) == owner["did"]
    assert however_saved(key, key.read_text(), lambda: keryx(lone, "owner", "show", key)) == [owner]
    published = however_saved(
        file, revoked["revocation"] + "\n", lambda: keryx(lone, "owner", "publish", file)
    )
    assert published[0]["did"] == SOMEONE


def test_a_passphrase(lone, folder):
    def owner(*arguments):
        return keryx(lone, "owner", *arguments, folder / "clé.key", "--passphrase-file", file)

    file, text = folder / "mot de passe.txt", "cheval agrafé\n"
    file.write_text(text)
    made = owner("new", "--encrypt")
    assert however_saved(file, text, lambda: owner("show")) == made
    file.write_text(text.replace("\n", " \r\n"))
    assert owner("show") == made


def test_evidence_in_a_file_or_on_standard_input(lone, echo, folder):
    keryx(lone, "agent", "update", "écho", "--audit", "bodies")
    signed = keryx(lone, "call", echo, "répéter", '"ça"', "--signed")
    log, file = keryx(lone, "audit", "export", "--as", "écho"), folder / "preuve.json"
    for command, lines in (["verify"], signed), (["audit", "verify"], log):
        text = "".join(json.dumps(line, ensure_ascii=False, separators=(",", ":")) + "\n" for line in lines)
        [report] = however_saved(file, text, lambda verify=command: keryx(lone, *verify, file))
        piped = keryx(lone, *command, "-", stdin=windows(text).encode("utf-16"))
        assert (report["signer"], piped) == (echo, [report])


def test_a_request_on_standard_input(lone, echo, folder):
    def called():
        return keryx(lone, "call", echo, "répéter", "-", stdin=file.read_bytes())[0]["result"]

    file = folder / "requête"
    assert however_saved(file, '{\n"où": "là"\n}\n', called, named="standard input") == {"où": "là"}


def test_lines_are_read_as_text_but_no_other_message_is_changed(lone):
    def received(stdin, *flags):
        keryx(lone, "send", lone.did, "--wait", "delivered", *flags, stdin=stdin)
        return [message.get("text") for message in keryx(lone, "inbox", "--ack")]

    for form, save in READABLE.items():
        assert received(save("été\nà deux\n"), "--lines") == ["été", "à deux"], form
    assert received(b"a\0bc\nd\0\n", "--lines") == ["a\0bc", "d\0"]
    assert received("\ufeffété\r\n".encode()) == ["\ufeffété\r\n"]


def test_a_certificate_its_key_and_an_owners_document(pytestconfig, node, folder):
    authority, (domain, flags) = pytestconfig.authority, pytestconfig.authority.public_flags()
    for file in authority.certificate, authority.key:
        (folder / file.name).write_bytes(windows(file.read_text()).encode("utf-16"))
        flags[flags.index(str(file))] = str(folder / file.name)
    served = node("served", "--listen", "127.0.0.1:0", *flags)
    (served.home / "public/.well-known").mkdir(parents=True)
    for save in READABLE.values():
        (served.home / "public/.well-known/did.json").write_bytes(save('{\n"id": "é"\n}\n'))
        assert httpx.get(f"https://{domain}/.well-known/did.json", timeout=PATIENCE).json() == {"id": "é"}


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("version = 1\n[[rule]]\nallow = “anyone”\n", "line 3.*curly quotes"),
        ('version = 1\n[[rule]]\nallow\u00a0= "anyone"\n', r"line 3.*U\+00A0"),
        ('version = 1\n\ufeff[[rule]]\nallow = "anyone"\n', r"line 2.*U\+FEFF"),
        ("```toml\nversion = 1\n```\n", "line 1.*Markdown"),
        ('version = "“1”"\n', "line 1: `version` takes a whole number, not a string$"),
    ],
    ids=["curly quotes", "no-break space", "joined files", "fence", "only where it is the cause"],
)
def test_a_character_that_looks_right_is_named(lone, folder, mistake, cause):
    (folder / "policy.toml").write_text(mistake)
    with pytest.raises(Refusal, match=cause):
        keryx(lone, "agent", "update", "default", "--policy", folder / "policy.toml")


def test_an_accent_that_is_saved_apart_from_its_letter_is_named(lone):
    with pytest.raises(Refusal, match="apart from its letter"):
        keryx(lone, "agent", "add", "zoe\u0301")


def test_curly_quotes_are_named_in_json_too(lone, folder):
    (folder / "task.json").write_text('{\n“description”: "Count"\n}')
    for call in ["--task", folder / "task.json", "{}"], ["count", "{\n“text”: 1}"]:
        with pytest.raises(Refusal, match="line 2.*curly quotes"):
            keryx(lone, "call", SOMEONE, *call)


def test_a_did_or_a_hash_is_the_same_however_it_is_pasted(lone, echo):
    protocol = keryx(lone, "call", echo, "répéter", "1")[0]["protocol"]
    for form in PASTES:
        did = form.format(echo)
        assert [
            keryx(lone, "resolve", did)[0]["id"],
            keryx(lone, "describe", did)[0]["did"],
            keryx(lone, "find", did)[0]["did"],
            keryx(lone, "send", did, "hi")[0]["to"],
            keryx(lone, "nickname", "add", "ami", did)[0]["did"],
            *keryx(lone, "agent", "deny", "default", did)[0]["deny"],
        ] == [echo] * 6, form
        assert keryx(lone, "agent", "forget", "default", did)[0]["deny"] == []
        assert keryx(lone, "call", did, "--protocol", form.format(protocol), "2")[0]["result"] == 2


@pytest.mark.parametrize("form", [' "{}", ', "<{}#home>"])
def test_an_address_or_a_url_is_the_same_however_it_is_pasted(node, host, server, form):
    flags = {"--listen": "127.0.0.1:0", "--join": host, "--public-url": "https://localhost/keryx"}
    flags |= dict.fromkeys(["--api", "--public", "--metrics"], "127.0.0.1:0")
    guest = node("guest", *[f"{flag}={form.format(value)}" for flag, value in flags.items()])
    guest.await_published(PATIENCE)
    assert guest.status()["public"] == "https://localhost/keryx"
    url = server("junk_server.py").url
    for kind in "mcp", "a2a":
        assert keryx(guest, "agent", "add", kind, f"--{kind}", form.format(url))[0]["skills"]
