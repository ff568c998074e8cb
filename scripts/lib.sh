# Shared by the scripts here. Source it from the project's root, name what is needed with `need`,
# and call `install_missing`.

missing=""

say() { printf '%s\n' "$*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

# Debian keeps pgbouncer and apache2 in sbin, which is not on an ordinary user's PATH.
PATH="$PATH:/usr/sbin:$HOME/.cargo/bin"

have_postgresql() {
    for initdb in /usr/lib/postgresql/*/bin/initdb; do [ -x "$initdb" ] && return; done
    have initdb
}

have_browser() {
    chromedriver --version >/dev/null 2>&1 && { have chromium || have chromium-browser || have google-chrome; }
}

have_need() {
    case $1 in
        postgresql) have_postgresql ;;
        chromium) have_browser ;;
        compiler) have cc ;;
        venv) python3 -c 'import ensurepip' 2>/dev/null ;;
        pyyaml) { python3 -c 'import yaml' || /usr/bin/python3 -c 'import yaml'; } 2>/dev/null ;;
        *) have "$1" ;;
    esac
}

# need NAME...: a program, or one of postgresql, chromium, compiler, venv and pyyaml.
need() {
    for name; do have_need "$name" || missing="$missing $name"; done
}

packages_for() {
    case $1 in
        compiler) echo build-essential ;;
        node) echo nodejs ;;
        venv) echo python3-venv ;;
        pyyaml) echo python3-yaml ;;
        unshare | nsenter) echo util-linux ;;
        tinyproxy) echo tinyproxy-bin ;;
        apache2) echo apache2-bin ;;
        keytool) echo default-jre-headless ;;
        promtool) if apt-cache show promtool 2>/dev/null | grep -q .; then echo promtool; else echo prometheus; fi ;;
        chromium) is_ubuntu || echo chromium chromium-driver ;;
        *) echo "$1" ;;
    esac
}

is_ubuntu() { grep -Eqs '^ID(_LIKE)?=.*ubuntu' /etc/os-release; }
apt_install() { as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2; }

# Only the programs are wanted. So nothing is started, PostgreSQL gets no system cluster, and the
# new services are disabled.
install_without_services() (
    policy=/usr/sbin/policy-rc.d
    no_cluster=/etc/postgresql-common/createcluster.d/hookrail.conf
    temporary=""
    trap '[ -z "$temporary" ] || as_root rm -f $temporary' EXIT
    trap 'exit 1' HUP INT TERM
    if [ ! -e $policy ]; then
        temporary=$policy
        printf '#!/bin/sh\nexit 101\n' | as_root tee $policy >/dev/null
        as_root chmod +x $policy
    fi
    case " $* " in *" postgresql "*)
        temporary="$temporary $no_cluster"
        as_root mkdir -p "${no_cluster%/*}"
        echo 'create_main_cluster = false' | as_root tee $no_cluster >/dev/null
    esac
    apt_install "$@"
    for package; do
        case $package in postgresql | pgbouncer | prometheus)
            ! have systemctl || as_root systemctl --quiet disable "$package" || say "Could not disable the service $package."
        esac
    done
)

install_missing() {
    have cargo || die "Rust is needed: see https://rustup.rs"
    [ -n "$missing" ] || return 0
    have apt-get || die "Install these with your system's package manager, then run this again:$missing
(postgresql is the server, 14 or later, with initdb on PATH; chromium includes chromedriver; compiler is a C compiler.)"
    [ "$(id -u)" = 0 ] || have sudo || die "Missing:$missing. There is no sudo here, so run this once as root."

    say "Missing:$missing. Installing with apt-get; no service is started or left enabled."
    as_root apt-get update -qq >&2
    # shellcheck disable=SC2046
    set -- $(for name in $missing; do packages_for "$name"; done)
    [ $# = 0 ] || install_without_services "$@"
    case "$missing " in *" chromium "*)
        if is_ubuntu; then
            say "On Ubuntu Chromium is a snap, which needs a running snapd. Installing it."
            apt_install chromium-browser chromium-chromedriver
            have_browser || die "The Chromium snap does not run here, as is usual in a container.
Put Chromium or Google Chrome, and its chromedriver, on PATH and run this again."
        fi
    esac
    for name in $missing; do have_need "$name" || die "$name is still missing after the installation."; done
    missing=""
}

# Some tests need PostgreSQL 17 or later, which Debian 12 lacks. rig/src/postgres/programs.rs looks in the same places.
# If it cannot be installed, those tests fail and the others still run.
install_postgresql_17() {
    # PostgreSQL does not run as root, and its user cannot reach root's home.
    if [ "$(id -u)" = 0 ]; then prefix=/opt; else prefix=$HOME/.cache; fi
    prefix=$prefix/hookrail-postgresql-17
    usual=${HOOKRAIL_POSTGRES_BIN:-$(dirname "$(realpath "$(command -v initdb || echo /)")")}
    for folder in "$usual" /usr/lib/postgresql/*/bin "$prefix/bin"; do
        ! "$folder/postgres" --version 2>/dev/null | grep -Eq '\) (1[7-9]|[2-9][0-9])' || return 0
    done
    if have micromamba; then
        say "Missing: PostgreSQL 17. Installing it from conda-forge in $prefix; no service is started."
        ! micromamba create -y -q -p "$prefix" -c conda-forge postgresql=17 >&2 || return 0
    fi
    say "The tests that need PostgreSQL 17 or later will fail. Install micromamba and run this again, or install such a
server (postgresql-17 in Debian 13 and in PostgreSQL's own apt repository) and name its bin folder in HOOKRAIL_POSTGRES_BIN."
}

# lab debug|release TOOL ARGUMENT...: builds the binary and the tools in lab/, and runs one on it.
lab() {
    built="${CARGO_TARGET_DIR:-target}/$1"
    cargo build --locked --bin hookrail --example lab --profile "$([ "$1" = release ] && echo release || echo dev)"
    shift
    "$built/examples/lab" "$@" --binary "$built/hookrail"
}
