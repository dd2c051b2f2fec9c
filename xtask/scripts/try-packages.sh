# Installs the tarball and the Debian package of $OUT, each in a folder of its own, and records
# `./split` with each. The tarball's binary runs on the old glibc in $SYSROOT.
mkdir -p tar root/var/lib/dpkg
tar -C tar --strip-components 1 -xf "$OUT"/palpatine-$VERSION-*.tar.gz
dpkg --root "$PWD/root" --force-depends,not-root,script-chrootless --log /dev/null \
    -i "$OUT"/palpatine_${VERSION}_*.deb &> dpkg.log || { cat dpkg.log; false; }

old_loader="$(ls "$SYSROOT"/lib64/ld-linux*) --library-path $SYSROOT/lib64:$SYSROOT/usr/lib64"
for palpatine in "$old_loader tar/palpatine" root/usr/bin/palpatine; do
    $palpatine record -q -- ./split 500
    $palpatine report | grep ' sixty ' | tail -1
done
ls -l "$OUT"
