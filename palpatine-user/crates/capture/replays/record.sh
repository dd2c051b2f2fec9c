#!/bin/sh
# Makes all fixtures of this folder anew: the binaries, and what the kernel delivers for them.
# It needs x86-64 and root. The replay tests themselves need neither.
set -eu
cd "$(dirname "$0")"
cc="cc -O1 -nostdlib -fno-stack-protector -fcf-protection=none -Wl,--build-id,-z,noseparate-code,-z,norelro workload.c"
$cc -static -DWORK=parent_work -o parent
$cc -static -DWORK=child_work -o child
$cc -shared -DLIBRARY -DWORK=first_work -Wl,-e,first_work -o first.so
$cc -shared -DLIBRARY -DWORK=second_work -Wl,-e,second_work -o second.so
${CARGO:-cargo} test --package palpatine-capture -- --ignored record_fixtures
