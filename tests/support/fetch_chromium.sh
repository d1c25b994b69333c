#!/bin/sh
# Unpacks Debian's Chromium, with the libraries that this machine lacks, into the directory $1.
# It needs no privileges, and installs nothing.
set -eu
target=$1
downloads=$2
mkdir -p "$target" "$downloads/lists/partial" "$downloads/archives/partial"
apt() {
    apt-get -qq -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" \
        -o Dir::State::lists="$downloads/lists" -o Dir::Cache="$downloads" "$@"
}
apt update
apt install --download-only --no-install-recommends --yes chromium
for package in "$downloads"/archives/*.deb; do
    dpkg --extract "$package" "$target"
done
rm -r "$downloads"

cat > "$target/chromium" <<'LAUNCHER'
#!/bin/sh
here=$(dirname "$0")
for libraries in "$here"/lib/*-linux-gnu "$here"/usr/lib/*-linux-gnu "$here"/usr/lib/*-linux-gnu/pulseaudio; do
    export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
done
exec "$here/usr/lib/chromium/chromium" "$@"
LAUNCHER
chmod +x "$target/chromium"
"$target/chromium" --version
