"""Profiles programs with known answers, inside a machine that scripts/test-kernels boots.

The tests change the kernel's settings, so they refuse to run anywhere else.
"""
import json
import os
import pathlib
import re
import resource
import subprocess
import sys
import tempfile
import time
import unittest

NOBODY = 65534


class Machine:
    """Runs syscap with the user and the kernel's settings that a subclass chooses."""

    user = NOBODY
    paranoid = 2
    lock_limit = 8 << 20
    sampler = "perf"

    def setUp(self):
        self.set_for_this_test(f"kernel.perf_event_paranoid={self.paranoid}")
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (self.lock_limit, self.lock_limit))
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        os.chown(folder.name, self.user, self.user)
        self.options = dict(cwd=folder.name, user=self.user, group=self.user, text=True, stdout=subprocess.PIPE)

    def set_for_this_test(self, setting):
        name, value = setting.split("=")
        file = pathlib.Path("/proc/sys", *name.split("."))
        self.addCleanup(file.write_text, file.read_text())
        file.write_text(value)

    def syscap(self, arguments):
        result = subprocess.run(["syscap", *arguments.split()], stderr=subprocess.PIPE, timeout=300, **self.options)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def stacks(self, metric):
        lines = self.syscap(f"export --format folded -o - --metric {metric}").splitlines()
        return [(f";{stack};", float(value)) for stack, value in (line.rsplit(" ", 1) for line in lines)]


class KnownAnswers(Machine):
    def assert_under(self, stacks, frames, low, high):
        self.assertTrue(low <= under(stacks, frames) <= high, self.describe(stacks, frames))

    def assert_split(self, stacks, heavy, light):
        share = under(stacks, heavy) / max(under(stacks, heavy) + under(stacks, light), 1)
        self.assertAlmostEqual(share, 0.75, delta=0.06, msg=self.describe(stacks, heavy))

    def describe(self, stacks, frames):
        largest = sorted(stacks, key=lambda line: -line[1])[:8]
        lines = "\n".join(f"{value} {stack[-400:]}" for stack, value in largest)
        return f"{under(stacks, frames)} under {frames}\n{lines}\n{self.syscap('report --limit 1')}"

    def test_cpu(self):
        self.syscap("record -q /tests/split 2000")
        self.assertIn(f"with {self.sampler} ", self.syscap("report"))
        stacks = self.stacks("cpu")
        self.assert_split(stacks, "main;heavy", "main;light")
        self.assert_under(stacks, "main", 1.5e6, 2.2e6)
        # AArch64's vDSO has no unwind tables, so its callers need the frame pointers that this program lacks.
        outside_vdso = [(stack, value) for stack, value in stacks if ";__kernel_" not in stack]
        self.assert_under(outside_vdso, "[truncated]", 0, 40e3)

    def test_waits(self):
        # An emulated recorder can take as long for its first stack as the program's first wait lasts.
        pathlib.Path(self.options["cwd"], "delay.sh").write_text("busybox sleep 1; /tests/waits causes; true")
        self.syscap("record -q --waits busybox sh delay.sh")
        stacks = [(stack, value) for stack, value in self.stacks("wait") if not stack.startswith(";busybox;")]
        self.assert_under(stacks, "sleeps", 360e3, 500e3)
        self.assert_under(stacks, "joins", 360e3, 600e3)
        self.assert_under(stacks, "[truncated]", 0, 20e3)
        threads = json.loads(self.syscap("report --metric wait --process waits --json"))["waits"]
        causes = {(place["function"], place["cause"]) for thread in threads for place in thread["places"]}
        for expected in [("sleeps", "sleep"), ("reads", "network_or_pipe"), ("reaps", "child"), ("joins", "child")]:
            self.assertIn(expected, causes)

    def test_heap(self):
        self.syscap("record -q --heap=all /tests/heap known")
        self.assert_under(self.stacks("leaked"), "main;leaks", 100_000, 100_000)
        self.assert_under(self.stacks("allocations"), "main;churns", 5000, 5000)
        self.assert_under(self.stacks("peak"), "main;peaks", 1e7, 1e7)

    def test_python(self):
        self.syscap("record -q --waits --heap python3 /tests/split.py 6")
        self.assert_split(self.stacks("cpu"), "first;Work.heavy", "second;Work.light")
        self.assert_under(self.stacks("wait"), "sleeper", 270e3, 400e3)
        self.assert_under(self.stacks("leaked"), "leaker", 18e6, 23e6)

    def test_stacks_of_a_blocked_process(self):
        with subprocess.Popen(["/tests/waits", "stays"], stdin=subprocess.PIPE, **self.options) as program:
            program.stdout.readline()
            time.sleep(0.2)
            process = json.loads(self.syscap(f"stacks --json -p {program.pid}"))["processes"][0]
        names = ";".join(frame["name"] for frame in process["stacks"][0]["frames"])
        self.assertRegex(names, "reads;stays;main;.*_start$")


class WithPerf(KnownAnswers):
    def test_attached_python(self):
        with subprocess.Popen(["python3", "/tests/split.py", "300"], **self.options) as program:
            try:
                program.stdout.readline()
                self.syscap(f"record -q -d 10s -p {program.pid}")
            finally:
                program.kill()
        self.assert_split(self.stacks("cpu"), "first;Work.heavy", "second;Work.light")


class Root(WithPerf, unittest.TestCase):
    user = 0
    paranoid = 3


class OrdinaryUser(WithPerf, unittest.TestCase):
    pass


class SmallLockLimit(WithPerf, unittest.TestCase):
    lock_limit = 64 << 10


class DebiansParanoidLevel(KnownAnswers, unittest.TestCase):
    paranoid = 3
    lock_limit = 64 << 10
    sampler = "signals"


class Doctor(Machine, unittest.TestCase):
    paranoid = 3
    lock_limit = 64 << 10

    def test_each_remedy_allows_its_feature(self):
        self.set_for_this_test("kernel.kptr_restrict=2")
        mended = []
        while found := re.search(r"^no +(.{22}).*\n +to allow it: sudo sysctl (.*)", self.syscap("doctor"), re.M):
            feature = found[1].strip()
            self.assertNotIn(feature, mended, found[0])
            mended.append(feature)
            for setting in found[2].split():
                self.set_for_this_test(setting)
        self.assertEqual(mended, ["Perf events", "Complete stacks", "Kernel stacks", "Kernel symbols", "Whole system (-a)"])
        self.syscap("record -q -a /tests/waits known")
        self.assertGreater(sum(value for stack, value in self.stacks("cpu") if "sys_clock_gettime;" in stack), 0)


class Advice(Machine, unittest.TestCase):
    user = 0

    def test_a_lower_rate_ends_throttling(self):
        limit = "/proc/sys/kernel/perf_event_max_sample_rate"
        self.set_for_this_test("kernel.perf_event_max_sample_rate=100000")
        # A kernel that finds sampling too slow lowers its limit during the recording. The script does the same.
        # At 250 ticks a second, this limit throttles the third sample in a tick. A late timer can put two samples
        # in one tick at any rate, so a lower limit could throttle the second recording too.
        pathlib.Path(self.options["cwd"], "lower.sh").write_text(f"echo 750 >{limit}; /tests/split 1000")
        self.syscap("record -q busybox sh lower.sh")
        self.assertIn("throttled", self.syscap("report"))
        self.syscap("record -q -F 100 busybox sh lower.sh")
        self.assertNotIn("throttled", self.syscap("report"))
        self.assertGreater(under(self.stacks("cpu"), "main;heavy"), 0)

    def test_kernel_symbols_appear_once_they_are_not_hidden(self):
        record = "record -q busybox dd if=/dev/urandom of=/dev/null bs=1M count=30"
        self.set_for_this_test("kernel.kptr_restrict=2")
        self.syscap(record)
        self.assertIn("/proc/kallsyms", self.syscap("report"))
        self.set_for_this_test("kernel.kptr_restrict=0")
        self.syscap(record)
        self.assertNotIn("/proc/kallsyms", self.syscap("report"))
        self.assertGreater(under(self.stacks("cpu"), "vfs_read"), 0)


def under(stacks, frames):
    return sum(value for stack, value in stacks if f";{frames};" in stack)


if "EMULATED_MACHINE" not in os.environ:
    sys.exit("Run scripts/test-kernels, which runs these tests in an emulator.")
unittest.main()
