#!/usr/bin/env bash
# Real Hadoop for the tests: its jars go to .cache/hadoop/lib, their list to .cache/hadoop/classpath.
# The release that RIPSTOP_HADOOP names goes beside it, to .cache/hadoop-RELEASE.
set -euo pipefail
source tools/install.sh

pom=tools/peers/hadoop/pom.xml

# install_jars FOLDER MAVEN-OPTION…
install_jars() {
    local target wanted jars
    target=$(realpath -m "$1")
    # The classpath is absolute, so a checkout that has moved installs again.
    wanted="$target $(cksum <"$pom")"
    [[ $(cat "$target/installed" 2>/dev/null) != "$wanted" ]] || return 0
    command -v mvn >/dev/null || need_packages maven

    say "downloading Hadoop into $target"
    rm -rf "$target/download"
    mvn --batch-mode --quiet --file "$pom" -Dmaven.artifact.threads=16 "${@:2}" \
        dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$target/download" >&2
    rm -rf "$target/lib"
    mv "$target/download" "$target/lib"
    jars=("$target"/lib/*.jar)
    (IFS=: && printf %s "${jars[*]}") >"$target/classpath"
    echo "$wanted" >"$target/installed"
}

install_java_8() {
    [[ ! -x .cache/java-8/bin/java ]] || return 0
    command -v micromamba >/dev/null || fail "Java 8 comes from conda-forge: install micromamba"
    say "installing Java 8, which the daemons of Hadoop 2 need"
    micromamba create --quiet --yes --prefix "$(realpath -m .cache/java-8)" \
        --override-channels --channel conda-forge openjdk=8 >&2
}

command -v javac >/dev/null || need_packages default-jdk-headless
install_jars .cache/hadoop

release=${RIPSTOP_HADOOP-}
options=("-Dhadoop.version=$release")
case $release in
"") exit 0 ;;
2.10.*) install_java_8 ;;
3.4.*) ;;
3.5.*) options+=(-Djackson.version=2.18.6) ;;
*) fail "RIPSTOP_HADOOP is '$release'; name a release of 2.10, 3.4 or 3.5, such as 2.10.2" ;;
esac
install_jars ".cache/hadoop-$release" "${options[@]}"
