# shellcheck shell=bash
# Installs outside programs under target/interop. Source it from the repository's root.

# Links are resolved, so that checkouts which share this folder do not each install everything again.
installs=$(mkdir -p target/interop && cd target/interop && pwd -P)

die() {
  echo "error: $*" >&2
  exit 1
}

# provision NAME INSTALLER [PIN_FILE...]
# Runs INSTALLER in an empty $installs/NAME, unless it has already succeeded there with these pins.
provision() {
  local folder=$installs/$1 installer=$2 stamp
  shift 2
  # The folder counts because a virtual environment does not survive a move.
  stamp=$({ echo "$folder" && declare -f "$installer" && cat /dev/null "$@"; } | cksum)
  if [[ -f $folder.stamp && -d $folder && $(<"$folder.stamp") == "$stamp" ]]; then
    return
  fi
  echo "installing $folder" >&2
  rm -rf "$folder" "$folder.stamp"
  mkdir -p "$folder"
  (
    cd "$folder" || exit
    "$installer"
  )
  echo "$stamp" >"$folder.stamp"
}

# from_conda_forge PACKAGE...
from_conda_forge() {
  command -v micromamba >/dev/null || die "micromamba is needed to install $* from conda-forge"
  micromamba create --yes --quiet --prefix "$PWD/env" --override-channels --channel conda-forge "$@"
}

# from_debian PACKAGE...
# Unpacks packages here, without their dependencies. It needs no root, and sets up no service.
from_debian() {
  command -v apt-get >/dev/null || die "apt-get is needed to fetch $* from Debian"
  local package apt=(apt-get -qq -o "Dir::State::Lists=$PWD/apt" -o "Dir::Cache=$PWD/apt")
  mkdir -p apt/partial
  "${apt[@]}" update
  "${apt[@]}" download "$@"
  for package in *.deb; do
    dpkg-deb --extract "$package" .
  done
  rm -r apt ./*.deb
}

install_node() {
  from_conda_forge nodejs=22.22.3
}

# Real OpenAPI documents. Of GitHub's package, which has 400 MB of variants, one file is kept.
install_api_documents() {
  npm pack --silent @readme/oas-examples@8.2.2 @octokit/openapi@24.0.0 >/dev/null
  mkdir examples
  tar -xzf readme-oas-examples-*.tgz --strip-components 1 --directory examples
  tar -xzf octokit-openapi-*.tgz --strip-components 2 package/generated/api.github.com.json
  rm ./*.tgz
}

# The conformance suite needs Node 22, and the harness's tls.setDefaultCACertificates came in 22.19.
use_recent_node() {
  if node -e 'process.exit(require("node:tls").setDefaultCACertificates ? 0 : 1)' 2>/dev/null; then
    return
  fi
  [[ -f $installs/node.stamp ]] || command -v micromamba >/dev/null ||
    die "Node 22.19 or later is needed: install it, or install micromamba and this script will fetch it"
  provision node install_node
  PATH=$installs/node/env/bin:$PATH
}

# Exports CHROMIUM_BIN. A browser needs too many of the system's libraries to be unpacked under target/.
use_chromium() {
  CHROMIUM_BIN=${CHROMIUM_BIN:-$(command -v chromium || command -v google-chrome || true)}
  if [[ -z $CHROMIUM_BIN ]]; then
    if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
      die "Chromium is needed: install it (sudo apt-get install chromium), or name one in CHROMIUM_BIN"
    fi
    echo "installing Debian's chromium" >&2
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes --no-install-recommends \
      chromium fonts-liberation >/dev/null
    CHROMIUM_BIN=/usr/bin/chromium
  fi
  [[ -x $CHROMIUM_BIN ]] || die "there is no browser at $CHROMIUM_BIN"
  export CHROMIUM_BIN
}
