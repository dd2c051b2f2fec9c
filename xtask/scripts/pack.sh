# Packs $BINARY into a tarball and a Debian package in $OUT. `cargo xtask dist` runs this in an empty
# folder, and also sets $ROOT (the workspace), $VERSION and $GLIBC (the oldest that must serve).
NAME=palpatine-$VERSION-$(uname -m)-linux
ARCH=$(dpkg --print-architecture)
umask 022

# The binary must need no symbol of a newer glibc.
needed=$(objdump -T "$BINARY" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -1)
test $needed = $(printf '%s\n' $needed GLIBC_$GLIBC | sort -V | sed -n 1p)

mkdir -p $NAME "$OUT"
strip "$BINARY" -o $NAME/palpatine
cp "$ROOT"/{README.md,LICENSE-*,include/palpatine.h} $NAME
cp "$ROOT"/packaging/{agent.toml,palpatine-agent.service,debian/paranoid.conf} $NAME
tar --owner 0 --group 0 -czf "$OUT/$NAME.tar.gz" $NAME

# put FILE PLACE [MODE]: adds a file to the Debian package.
put() { install -D -m ${3:-644} "$1" "deb/$2"; }
DEBIAN=$ROOT/packaging/debian
put $NAME/palpatine usr/bin/palpatine 755
put $NAME/palpatine.h usr/include/palpatine.h
put $NAME/agent.toml etc/palpatine/agent.toml
put $NAME/palpatine-agent.service lib/systemd/system/palpatine-agent.service
put <($NAME/palpatine man | gzip -9n) usr/share/man/man1/palpatine.1.gz
put <($NAME/palpatine completions bash) usr/share/bash-completion/completions/palpatine
put <($NAME/palpatine completions zsh) usr/share/zsh/vendor-completions/_palpatine
put <($NAME/palpatine completions fish) usr/share/fish/vendor_completions.d/palpatine.fish
put $NAME/LICENSE-MIT usr/share/doc/palpatine/copyright
cp -r "$ROOT"/{README.md,docs} deb/usr/share/doc/palpatine
put "$DEBIAN/paranoid.conf" etc/systemd/system/palpatine-agent.service.d/paranoid.conf
put <(find deb/etc -type f -printf '/etc/%P\n') DEBIAN/conffiles
put <(sed "s/@VERSION@/$VERSION/; s/@ARCH@/$ARCH/; s/@GLIBC@/$GLIBC/" "$DEBIAN/control") DEBIAN/control
put "$DEBIAN/postinst" DEBIAN/postinst 755
put "$DEBIAN/prerm" DEBIAN/prerm 755
dpkg-deb --root-owner-group -Zxz --build deb "$OUT/palpatine_${VERSION}_$ARCH.deb" > /dev/null
