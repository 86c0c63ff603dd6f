"""Ledgers, and the receipts and backups of a real cluster."""

import dataclasses
import hashlib
import json
import shutil

import pytest
from lattice_sdk.backup import restore_backup, verify_backup
from lattice_sdk.client import BlockingClient
from lattice_sdk.errors import (
    LatticeAuthError,
    LatticeCorruptError,
    LatticeInvalidError,
    LatticeNotFoundError,
    LatticeStateError,
)
from lattice_sdk.ledger import (
    DamagedLedgerError,
    Head,
    InclusionProof,
    Ledger,
    SigningKey,
    hash_entry,
    read_public_key,
    verify_ledger,
)
from lattice_sdk.receipt import verify_receipt
from leaks import assert_no_leak

KEY = SigningKey(bytes(range(32)))
ENTRIES = [b"entry %d" % number for number in range(7)]


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "ledger", KEY, segment_size=1) as ledger:
        assert ledger.extend(ENTRIES[:4]) == range(4)
        assert ledger.extend(iter(ENTRIES[4:])) == range(4, 7)
        yield ledger


def rfc_6962_root(entries):
    if len(entries) == 1:
        return hashlib.sha256(b"\0" + entries[0]).digest()
    split = 1 << (len(entries) - 1).bit_length() - 1
    halves = rfc_6962_root(entries[:split]) + rfc_6962_root(entries[split:])
    return hashlib.sha256(b"\1" + halves).digest()


def test_it_reads_like_a_list_also_when_opened_again(ledger):
    assert [ledger.append(each) for each in ("é", b"", memoryview(b"a\0b"))] == [7, 8, 9]
    expected = [*ENTRIES, "é".encode(), b"", b"a\0b"]
    with pytest.raises(LatticeStateError):
        Ledger(ledger.directory)
    ledger.close()
    with Ledger(ledger.directory) as again:
        assert list(again) == expected and list(reversed(again)) == expected[::-1]
        assert (again[-1], again[1:9:3], b"entry 2" in again) == (b"a\0b", expected[1:9:3], True)
        assert again.entries(-2).to_pandas().number.tolist() == [8, 9]
        with pytest.raises(IndexError):
            again[10]


def test_roots_are_those_of_rfc_6962(ledger):
    for size in range(1, 8):
        assert ledger.root(size) == rfc_6962_root(ENTRIES[:size]).hex()
    assert hash_entry(ENTRIES[0]) == ledger.root(1)


def test_a_proof_holds_for_its_own_entry_and_head_only(ledger):
    head = ledger.sign_head(KEY)
    ledger.append("later")
    sent = json.dumps(dataclasses.asdict(ledger.prove_inclusion(2, head)))
    proof, newer = InclusionProof(**json.loads(sent)), ledger.sign_head(KEY)
    growth = ledger.prove_consistency(head)

    Head.parse(str(head)).check(KEY.public)
    proof.check("entry 2", head)
    growth.check(head, newer.root)
    for forged in [
        lambda: proof.check("entry 3", head),
        lambda: proof.check("entry 2", newer),
        lambda: dataclasses.replace(proof, number=3).check("entry 2", head),
        lambda: dataclasses.replace(proof, hashes=proof.hashes * 30).check("entry 2", head),
        lambda: growth.check(ledger.root(6), newer),
        lambda: dataclasses.replace(head, size=6).check(KEY),
        lambda: head.check(SigningKey.generate()),
    ]:
        with pytest.raises(LatticeCorruptError):
            forged()


def test_after_a_rotation_only_the_new_key_signs(ledger):
    new = SigningKey.generate()
    assert ledger.rotate(KEY, new.public) == 7 and ledger.rotations == [ledger[7]]
    with pytest.raises(LatticeAuthError):
        ledger.sign_head(KEY)
    head = ledger.sign_head(new)
    head.check(KEY, ledger.rotations)
    with pytest.raises(LatticeCorruptError):
        head.check(KEY)


def test_a_pruned_entry_is_gone_but_can_be_proved(ledger):
    head = ledger.sign_head(KEY)
    assert ledger.prune(5) == 4 and len(ledger) == 7 and list(ledger) == ENTRIES[4:]
    with pytest.raises(LatticeNotFoundError, match="pruned"):
        ledger[0]
    ledger.prove_inclusion(0).check(ENTRIES[0], head)
    assert ledger.verify(head).first_kept == 4


def test_the_command_line_gives_the_same_verdicts(ledger, shell):
    head = shell.work / shell.write("head", str(ledger.sign_head(KEY)))
    theirs = shell.json("ledger", "verify", ledger.directory, "--head", head)
    assert dataclasses.asdict(ledger.verify(head)).items() <= theirs.items()

    segment = min(ledger.directory.glob("entries-*"))
    segment.write_bytes(segment.read_bytes().replace(b"entry 2", b"entry X"))
    with pytest.raises(DamagedLedgerError) as caught:
        verify_ledger(ledger.directory)
    assert caught.value.entry == 2
    assert caught.value.message in shell.refused("ledger", "verify", ledger.directory)
    with pytest.raises(LatticeCorruptError):
        ledger[2]


def test_a_secret_key_is_saved_privately_and_never_shown(tmp_path):
    KEY.save(tmp_path / "key")
    assert (tmp_path / "key").stat().st_mode & 0o077 == 0
    assert SigningKey.load(tmp_path / "key").seed == KEY.seed
    assert repr(KEY) == f"SigningKey(public='{KEY.public}')"
    with pytest.raises(FileExistsError):
        SigningKey.generate().save(tmp_path / "key")


def test_bad_arguments_are_named_and_append_nothing(ledger, tmp_path):
    junk = tmp_path / "junk"
    junk.write_bytes(b"\xff\0junk")
    for kind, text, attempt in [
        (TypeError, "append", lambda: ledger.extend("text")),
        (TypeError, "bytes", lambda: ledger.extend([b"fine", 5])),
        (TypeError, "SigningKey", lambda: ledger.sign_head(KEY.public)),
        (LatticeInvalidError, "has 7 entries", lambda: ledger.root(8)),
        (LatticeInvalidError, "junk: a head starts", lambda: ledger.verify(junk)),
        (LatticeInvalidError, "junk: this is not", lambda: read_public_key(junk)),
        (LatticeInvalidError, "junk is no signing key", lambda: SigningKey.load(junk)),
        (LatticeInvalidError, "no hash", lambda: ledger.prove_inclusion(0).check(b"", "abc")),
        (LatticeNotFoundError, "no ledger", lambda: Ledger(tmp_path / "missing")),
    ]:
        with pytest.raises(kind, match=text):
            attempt()
    assert len(ledger) == 7


def test_nothing_leaks(ledger):
    ledger.close()

    def work():
        again = Ledger(ledger.directory)
        head = Head.parse(str(again.sign_head(KEY)))
        again.prove_inclusion(1).check(again[1], head)
        again.verify(head)
        again.close()

    assert_no_leak(work, rounds=50)


def test_a_clusters_ledger_receipt_and_backup_are_checked_without_it(new_cluster, tmp_path):
    cluster = new_cluster.up("--nodes", 1, "--gpus", 1)
    job = cluster.finish(cluster.submit_sh("true", "--gpus-per-node=1"))["id"]
    text = cluster.run("receipt", job)
    with BlockingClient(
        cluster.env["LATTICE_ENDPOINT"], token=cluster.env["LATTICE_TOKEN"]
    ) as client:
        fetched = client.get_receipt(job)
    head = Head.parse(cluster.run("ledger", "head", "-o", "json"))
    backup = shutil.move(cluster.json("admin", "backup", "create")["path"], tmp_path / "backup")
    cluster.down()

    key, file = cluster.dir / "ledger.pub", cluster.work / cluster.write("receipt.json", text)
    head.check(key)
    assert verify_ledger(cluster.dir / "server-1/ledger", head).size >= head.size > 0

    receipt = verify_receipt(file, key)
    theirs = cluster.json("receipt", "verify", file, "--key", key)
    assert (receipt.job_id, list(receipt.gaps)) == (job, theirs["gaps"])
    assert f"{theirs['claim']} (on simulated GPUs)" in str(receipt)
    assert verify_receipt(fetched, key).gaps == receipt.gaps
    for same in (text, text.encode(), json.loads(text), str(file)):
        assert verify_receipt(same, head.ledger) == receipt
    with pytest.raises(LatticeCorruptError):
        verify_receipt(text.replace('"n1"', '"n2"'), key)
    with pytest.raises(LatticeCorruptError):
        verify_receipt(text, KEY.public)
    assert_no_leak(lambda: verify_receipt(text, head.ledger), rounds=20)

    report = verify_backup(backup)
    assert (report.nodes, report.live_jobs) == (1, 0) and report.ledger_size >= head.size
    assert restore_backup(backup, tmp_path / "data") == report
    verify_ledger(tmp_path / "data/ledger", head)
    with pytest.raises(LatticeStateError, match="data already"):
        restore_backup(backup, tmp_path / "data")
