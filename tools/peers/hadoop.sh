#!/usr/bin/env bash
# Real Hadoop for the tests: its jars go to .cache/hadoop/lib, their list to .cache/hadoop/classpath.
set -euo pipefail
source tools/install.sh

pom=tools/peers/hadoop/pom.xml
target=$(realpath -m .cache/hadoop)
# The classpath is absolute, so a checkout that has moved installs again.
wanted="$target $(cksum <"$pom")"

command -v javac >/dev/null || need_packages default-jdk-headless
[[ $(cat "$target/installed" 2>/dev/null) != "$wanted" ]] || exit 0
command -v mvn >/dev/null || need_packages maven

say "downloading Hadoop into $target"
rm -rf "$target/download"
mvn --batch-mode --quiet --file "$pom" -Dmaven.artifact.threads=16 \
    dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$target/download" >&2
rm -rf "$target/lib"
mv "$target/download" "$target/lib"
jars=("$target"/lib/*.jar)
(IFS=: && printf %s "${jars[*]}") >"$target/classpath"
echo "$wanted" >"$target/installed"
