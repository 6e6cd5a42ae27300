#!/usr/bin/env bash
# Installs what a build needs beyond Rust and a C++ compiler, and puts RocksDB into a cache outside
# the checkout, so that no profile or clone compiles it again. Does nothing when all is in place.
#
#   ops/setup.sh          what `cargo build` needs
#   ops/setup.sh --demo   also what the demo needs
#   ops/setup.sh --test   also what the tests and linters need
#   ops/setup.sh --java   only what the jar for Hadoop's programs needs
set -euo pipefail
cd "$(dirname "$0")/.."

cache=${HEDDLE_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/heddle}
# The crate's version ends in the RocksDB release that its bindings were made for.
version=$(sed -n '/^name = "librocksdb-sys"/{n;s/.*+\(.*\)"/\1/p;}' Cargo.lock)
prebuilt=$cache/rocksdb-$version-conda
compiled=$cache/rocksdb-$version-static
# The tests use the last two: a fuzzer of OpenAPI files, and YARN's own client.
python_linters=(ruff==0.17.8 mypy==2.5.0 schemathesis==4.32.5 yarn-api-client==1.0.3)
linters=$cache/linters$(printf -- '-%s' "${python_linters[@]/==/-}")
seaweedfs_version=4.18
postgresql_version=17.10
daemon_packages=(busybox-static docker-registry haproxy krb5-admin-server krb5-kdc krb5-user prometheus)
daemon_programs=(docker-registry haproxy kadmin.local kdb5_util kinit krb5kdc prometheus promtool)
daemons=$cache/daemons$(printf -- '-%s' "${daemon_packages[@]}")

say() { echo "setup: $*" >&2; }
have() { command -v "$1" >/dev/null; }

sudo=()
[ "$(id -u)" = 0 ] || sudo=(sudo)

# install WHAT DEBIAN_PACKAGE FEDORA_PACKAGE
install() {
    if have apt-get; then
        say "$1 is missing: installing the package $2"
        "${sudo[@]}" apt-get update -qq
        "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$2" >/dev/null
    elif have dnf; then
        say "$1 is missing: installing the package $3"
        "${sudo[@]}" dnf install -y -q "$3"
    else
        say "$1 is missing, and there is neither apt-get nor dnf: install it and run this again"
        exit 1
    fi
}

have_libclang() {
    [ -n "${LIBCLANG_PATH:-}" ] ||
        compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null ||
        compgen -G '/usr/lib*/libclang.so*' >/dev/null
}

# The marker is written last, so that an interrupted attempt is made again.
fetch_rocksdb() {
    have micromamba || return 1
    say "fetching RocksDB $version from conda-forge into $prebuilt"
    rm -rf "$prebuilt"
    micromamba create -q -y -p "$prebuilt" -c conda-forge "rocksdb=$version=*default" >/dev/null &&
        touch "$prebuilt/complete"
}

compile_rocksdb() {
    say "compiling RocksDB $version into $compiled; on two cores this takes about 15 minutes, once"
    rm -f .cargo/local.toml
    cargo build --locked --release -p librocksdb-sys --target-dir "$compiled/build"
    cp "$compiled"/build/release/build/librocksdb-sys-*/out/librocksdb.a "$compiled/"
    rm -rf "$compiled/build"
    touch "$compiled/complete"
}

# The linters are run, not just looked for, since an upgrade of Python breaks them.
have_linters() {
    "$linters/bin/ruff" --version >/dev/null 2>&1 && "$linters/bin/mypy" --version >/dev/null 2>&1
}

fetch_linters() {
    python3 -c 'import ensurepip' 2>/dev/null || install "Python's venv" python3-venv python3-pip
    say "installing ${python_linters[*]} into $linters"
    python3 -m venv --clear "$linters"
    "$linters/bin/pip" install --quiet --disable-pip-version-check "${python_linters[@]}"
}

# The copy of the lock file records what is installed, and that the installation finished.
fetch_ui_linters() {
    say "installing the web UI's linters into http/ui/node_modules"
    npm --prefix http/ui ci --ignore-scripts --no-audit --no-fund --loglevel=error >&2
    cp http/ui/package-lock.json http/ui/node_modules/.installed
}

# link_from_conda PACKAGE VERSION
# Makes .PACKAGE a link to the package in the cache. Without it, the tests that need the package are
# skipped with a note, or fail if CI=true.
link_from_conda() {
    local folder=$cache/$1-$2
    if [ ! -e "$folder/complete" ]; then
        have micromamba || return 1
        say "fetching $1 $2 from conda-forge into $folder"
        rm -rf "$folder"
        micromamba create -q -y -p "$folder" -c conda-forge "$1=$2" >/dev/null || return 1
        touch "$folder/complete"
    fi
    ln -sfn "$(realpath "$folder")" ".$1"
}

# HAProxy is run, not just looked for, since the unpacked daemons use the system's libraries.
have_daemons() {
    [ -e "$daemons/complete" ] && "$daemons/bin/haproxy" -v >/dev/null 2>&1
}

# Installing these packages would start their services. So they are only unpacked, with whatever
# they need that the machine lacks, and bin/ gets a script that starts each program from there.
unpack_daemons() {
    have apt-get || return 1
    say "unpacking ${daemon_packages[*]} into $daemons"
    local root=$daemons/root needed package program libraries
    rm -rf "$daemons"
    mkdir -p "$daemons"/{bin,packages,root}
    "${sudo[@]}" apt-get update -qq || return 1
    mapfile -t needed < <(
        apt-get install --simulate --no-install-recommends "${daemon_packages[@]}" |
            awk '$1 == "Inst" { print $2 }'
    )
    (cd "$daemons/packages" &&
        apt-get download -qq -o APT::Sandbox::User=root "${daemon_packages[@]}" "${needed[@]}") ||
        return 1
    for package in "$daemons"/packages/*.deb; do dpkg -x "$package" "$root" || return 1; done
    rm -r "$daemons/packages"
    libraries=$(echo "$root"/usr/lib/*-linux-*)
    ln -s "$libraries/krb5/plugins/kdb" "$daemons/kdb"
    # Tests copy BusyBox into the images that they build, so they need the program and no script.
    ln -s "$(find "$root" -type f -path '*/bin/busybox')" "$daemons/busybox"
    for program in "${daemon_programs[@]}"; do
        printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$libraries" \
            "$(find "$root/usr/bin" "$root/usr/sbin" -name "$program")" >"$daemons/bin/$program"
    done
    chmod +x "$daemons"/bin/*
    touch "$daemons/complete"
}

cargo_config() {
    echo "# Written by ops/setup.sh. Without this file, cargo compiles RocksDB from source."
    if [ -e "$prebuilt/complete" ]; then
        echo "env.ROCKSDB_LIB_DIR = '$prebuilt/lib'"
        echo "build.rustflags = ['-C', 'link-arg=-Wl,-rpath,$prebuilt/lib']"
        echo "# It has LZ4 already, so the crate of that name need not compile another."
        echo "target.$(rustc --print host-tuple).lz4 = {}"
    else
        echo "env.ROCKSDB_LIB_DIR = '$compiled'"
        echo "env.ROCKSDB_STATIC = '1'"
    fi
}

if [ "${1:-}" = --java ] || [ "${1:-}" = --test ]; then
    have javac || install "A JDK" default-jdk-headless java-devel
    have mvn || install Maven maven maven
    [ "$1" = --test ] || exit 0
fi

have_libclang || install libclang libclang-dev clang-devel

if [ "${1:-}" = --demo ] || [ "${1:-}" = --test ]; then
    have curl || install curl curl curl
    have pkg-config || install pkg-config pkg-config pkgconf-pkg-config
    pkg-config --exists mit-krb5-gssapi || install "Kerberos's library" libkrb5-dev krb5-devel
fi

if [ "${1:-}" = --test ]; then
    have shellcheck || install shellcheck shellcheck ShellCheck
    have python3 || install python3 python3 python3
    have unshare || install unshare util-linux util-linux
    have ip || install ip iproute2 iproute
    have openssl || install openssl openssl openssl
    have chromedriver || install Chromium chromium-driver chromedriver
    have npm || install npm npm nodejs-npm
    cmp -s http/ui/package-lock.json http/ui/node_modules/.installed || fetch_ui_linters
    have_linters || fetch_linters
    ln -sfn "$(realpath "$linters")" .linters
    link_from_conda seaweedfs "$seaweedfs_version" || have weed ||
        say "cannot fetch SeaweedFS, so S3 will NOT be tested: install micromamba, or put weed on the PATH"
    link_from_conda postgresql "$postgresql_version" ||
        say "cannot fetch PostgreSQL, so a real database will NOT be tested: install micromamba"
    if have_daemons || unpack_daemons; then
        ln -sfn "$(realpath "$daemons")" ops/.daemons
    else
        say "cannot unpack Debian's packages, so tests need these on the PATH: ${daemon_programs[*]} busybox"
    fi
    if ! cargo fmt --version >/dev/null 2>&1 || ! cargo clippy --version >/dev/null 2>&1; then
        say "rustfmt or clippy is missing: installing both with rustup"
        rustup component add rustfmt clippy
    fi
fi

if [ ! -e "$prebuilt/complete" ] && [ ! -e "$compiled/complete" ]; then
    mkdir -p "$cache"
    fetch_rocksdb || compile_rocksdb
fi
cargo_config | cmp -s - .cargo/local.toml || cargo_config >.cargo/local.toml
