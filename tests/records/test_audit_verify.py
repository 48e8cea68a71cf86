"""Tampering with a log that has rotated, and has dropped its oldest files."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from dynapower.cli.audit import app
from dynapower.records import audit_witness
from dynapower.records.audit import Audit
from dynapower.records.audit_format import newest_file, rotated_files
from dynapower.records.audit_verify import verify
from dynapower.records.audit_witness import Sighting, Witness
from tests.support.audit import change_limits, faults, reseal


def grow(state_dir, rounds, **options):
    with Audit(state_dir, **options) as audit:
        audit.most_bytes = 20_000
        for _ in range(rounds):
            change_limits(audit, 3)
            audit.retry()
        change_limits(audit, 2)


def files_of(state_dir):
    folder = state_dir / "audit"
    return [*rotated_files(folder, "limits"), newest_file(folder, "limits")]


def head_of(state_dir, **more):
    return Sighting(verify(state_dir / "audit")[1].head, **more)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    state_dir = tmp_path_factory.mktemp("original")
    grow(state_dir, 40)
    assert len(files_of(state_dir)) > 4
    assert verify(state_dir / "audit")[1].first_seq > 1
    assert faults(state_dir, [head_of(state_dir)]) == []
    return state_dir


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def mutate(data, files):
    """Changes the lists of lines. Gives the first place that differs."""
    places = [(f, n) for f, lines in enumerate(files) for n in range(len(lines))]
    first, second = sorted(data.draw(st.permutations(places))[:2])
    lines, number = files[first[0]], first[1]
    line, other = lines[number], files[second[0]][second[1]]
    how = data.draw(st.sampled_from(["byte", "field", "remove", "copy", "junk", "swap", "move"]))
    if how == "byte":
        at = data.draw(st.integers(0, len(line) - 1))
        lines[number] = (
            line[:at] + bytes([line[at] ^ data.draw(st.integers(1, 255))]) + line[at + 1 :]
        )
    elif how == "field":
        entry = json.loads(line)
        key = data.draw(st.sampled_from(sorted(entry)))
        values = st.none() | st.integers() | st.floats() | st.text() | st.lists(st.none())
        entry[key] = data.draw(values.filter(lambda value: value != entry[key]))
        lines[number] = json.dumps(entry, separators=(",", ":")).encode() + b"\n"
    elif how == "remove":
        del lines[number : number + data.draw(st.integers(1, 20))]
    elif how == "copy":
        lines.insert(number, other)
    elif how == "junk":
        lines.insert(number, data.draw(st.binary()) + b"\n")
    elif how == "swap":
        lines[number], files[second[0]][second[1]] = other, line
    else:
        lines.insert(number, files[second[0]].pop(second[1]))
    return how, first


@settings(max_examples=300)
@given(st.data())
def test_any_change_is_found_where_it_was_made(original, data):
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(original, Path(folder) / "copy")
        paths = files_of(copy)
        files = [path.read_bytes().splitlines(keepends=True) for path in paths]
        how, (file, number) = mutate(data, files)
        for path, lines in zip(paths, files, strict=True):
            path.write_bytes(b"".join(lines))
        # Only a head can show that the very end is gone.
        is_cut = how == "remove" and file == len(paths) - 1 and number == len(files[-1])
        found = faults(copy, [head_of(original)] * is_cut)
        lines_named = [fault.line or 0 for fault in found if fault.file == paths[file]]
        assert any(abs(line - (number + 1)) <= 1 for line in lines_named), found
        if how in ("byte", "field", "junk") and (file, number) != (0, 0):
            assert (found[0].file, found[0].line) == (paths[file], number + 1)


@pytest.mark.parametrize(
    ("index", "text"), [(0, "rotation did not drop"), (2, "removed or moved"), (-1, "is missing")]
)
def test_a_whole_file_that_is_removed_is_found(copy, index, text):
    paths = files_of(copy)
    paths[index].unlink()
    (fault,) = faults(copy)
    assert text in fault.text
    assert fault.file == paths[index + 1 if index >= 0 else index]


def test_the_next_rotation_does_not_hide_a_removal(copy):
    for path in files_of(copy)[:3]:
        path.unlink()
    count = len(files_of(copy))
    grow(copy, 3)
    assert len(files_of(copy)) > count
    assert "rotation did not drop" in faults(copy)[0].text


def test_a_log_in_another_logs_place_is_found(copy):
    shutil.copy(files_of(copy)[-1], copy / "audit/acts.jsonl")
    assert "from another log" in faults(copy)[0].text


def test_a_rewritten_chain_shows_only_against_a_head(copy):
    head = head_of(copy)
    reseal(copy / "audit", "limits", lambda entry: "who" in entry and entry.update(who="nobody"))
    assert faults(copy) == []
    assert "rewritten" in faults(copy, [head])[0].text


def test_a_forged_rotation_shows_against_the_journal(copy):
    oldest, following = files_of(copy)[:2]
    header, kept = (json.loads(path.read_bytes().splitlines()[0]) for path in (oldest, following))
    head = head_of(copy).head._replace(seq=header["seq"], hash=header["hash"])
    oldest.unlink()
    reseal(copy / "audit", "limits", lambda e: "chain" in e and e.update(kept_from=kept["seq"]))
    assert faults(copy) == []
    assert "knows of no rotation" in faults(copy, [Sighting(head, 1e9)])[0].text
    assert faults(copy, [Sighting(head, 1e9), head_of(copy, at_s=1e9, kept_from=kept["seq"])]) == []
    assert "older than all" in verify(copy / "audit", [Sighting(head)])[1].notes[0].text


@pytest.fixture
def journal(monkeypatch):
    heard = []

    def tell_head(_, head, _remark="", kept_from=0):
        heard.append(Sighting(head, 1e9, kept_from=kept_from))

    monkeypatch.setattr(Witness, "tell_head", tell_head)
    return heard


def test_a_rotation_while_verify_runs_is_no_fault(tmp_path, journal, monkeypatch):
    rounds = [40]

    def testimony(*_):
        so_far = list(journal)
        if rounds:
            grow(tmp_path, rounds.pop(), is_witnessed=True)
        return audit_witness.Testimony(so_far)

    grow(tmp_path, 40, is_witnessed=True)
    monkeypatch.setattr(audit_witness, "testimony", testimony)
    done = CliRunner().invoke(app, ["verify", "--state-dir", str(tmp_path)])
    assert (done.exit_code, done.stdout.splitlines()[-1]) == (0, "No fault.")


def test_the_next_daemon_tells_the_head_that_a_killed_one_did_not(copy, journal):
    now_s = 1e9
    audit = Audit(copy, lambda: now_s, is_witnessed=True)
    audit.most_bytes = 40_000
    now_s += 61
    audit.retry()
    assert [each.head for each in journal] == [head_of(copy).head]
