#!/bin/busybox sh
# shellcheck shell=dash
# The first process of a machine that scripts/test-kernels boots. Its arguments select tests.
export PATH=/usr/bin:/bin
busybox mount -t proc none /proc
busybox mount -t sysfs none /sys
busybox mount -t devtmpfs none /dev
busybox mount -t tmpfs none /tmp
busybox uname -srm
EMULATED_MACHINE=1 python3 /tests/known_answers.py -v "$@"
echo "The tests ended with status $?."
busybox poweroff -f
