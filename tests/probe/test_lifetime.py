"""Threads, signals, descriptors, fork, exec and every way to exit."""

import signal
import time

import pytest

SLOW_FLUSH = {"STANDIN_CUPTI_FLUSH_MS": "150"}
EXITS_PATIENCE_S = 5


def test_every_launch_of_many_threads_is_counted(job):
    threads = [f"thread=kernel{number % 4}:100" for number in range(32)]
    daemon = job.run("init", *threads, "join", "settle")
    assert daemon.launches == {f"kernel{number}": 800 for number in range(4)}
    assert not daemon.lost


def test_a_child_forked_during_a_flush_exits_cleanly_and_tracing_goes_on(job):
    steps = ("init", "launch=gemm:100", "await-flush", "fork", "launch=gemm:100", "settle")
    assert job.run(*steps, **SLOW_FLUSH).launches == {"gemm": 200}
    assert "the child's status was 0x700" in job.output


def test_forks_beside_launching_threads_never_hang(job):
    job.run("init", "thread", "thread", *["fork", "pause=7"] * 40, "join")
    assert job.output.count("status was 0x700") == 40


def test_a_program_that_is_executed_inherits_nothing_and_is_traced_afresh(job):
    before, after = ("init", "launch=first:100", "settle"), ("init", "launch=second:50", "settle")
    daemon = job.run(*before, "exec", "list-descriptors", *after)
    assert daemon.launches == {"first": 100, "second": 50}


@pytest.mark.parametrize("way", ["exit=5", "_exit=5", "thread-exit=5"])
def test_exit_during_a_flush(job, way):
    job.run("init", "launch=gemm:100", "await-flush", way, **SLOW_FLUSH)
    assert job.status == 5


def test_exit_during_a_flush_just_after_cupti_has_added_an_exit_handler(job):
    # The stand-in adds one at its first record. The probe renews its own at flushes 1, 2 and 4.
    job.run("init", *["await-flush"] * 2, "launch=gemm:1", "await-flush", "exit=5", **SLOW_FLUSH)
    assert job.status == 5


def test_a_job_that_is_suspended_as_it_exits_still_waits_for_the_flush(job, daemon, folder):
    steps = ("init", "await-flush", f"make-file={folder / 'exiting'}", "exit=5")
    with job.running(*steps, STANDIN_CUPTI_FLUSH_CPU_MS="300") as traced:
        daemon.read_until((folder / "exiting").exists)
        time.sleep(0.02)
        traced.send_signal(signal.SIGSTOP)
        time.sleep(EXITS_PATIENCE_S + 0.1)
        traced.send_signal(signal.SIGCONT)
    assert job.status == 5


def test_the_process_ends_with_its_last_thread_after_mains_pthread_exit(job):
    steps = ("init", "thread=gemm:7000", "await-flush", "pthread_exit")
    assert job.run(*steps, **SLOW_FLUSH).launches["gemm"]
    assert (job.output, job.status) == ("the exit handlers ran\n", 0)


def test_a_descriptor_that_the_job_takes_over_is_left_alone(job):
    steps = ("launch=gemm:100", "settle")
    daemon = job.run("init", *steps, "reuse-descriptors", *steps, "write-descriptors")
    assert daemon.launches == {"gemm": 200}


def test_neither_the_probes_thread_nor_cuptis_takes_the_jobs_signals(job):
    job.run("init", "signal", STANDIN_CUPTI_WORKER="1")
    assert "took signal 10" in job.output
