//! The tarball and the Debian package.

use std::process::Command;

use anyhow::{Result, ensure};
use palpatine_tests::Bench;

use crate::shell::{Run, cache, cargo, on_path, root, target};

/// That of RHEL 7.
const GLIBC: &str = "2.17";

const PACK: &str = r#"
NAME=palpatine-$VERSION-$(uname -m)-linux ARCH=$(dpkg --print-architecture); umask 022
newest=$(objdump -T "$BINARY" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -1); test $newest = $(printf '%s\n' $newest GLIBC_$GLIBC | sort -V | sed -n 1p)
mkdir -p $NAME "$OUT"; strip "$BINARY" -o $NAME/palpatine
cp "$ROOT"/{README.md,LICENSE-*,include/palpatine.h,packaging/{agent.toml,palpatine-agent.service,debian/paranoid.conf}} $NAME
tar --owner 0 --group 0 -czf "$OUT/$NAME.tar.gz" $NAME

put() { install -D -m ${3:-644} "$1" "deb/$2"; }
put $NAME/palpatine usr/bin/palpatine 755
put $NAME/palpatine.h usr/include/palpatine.h
put $NAME/agent.toml etc/palpatine/agent.toml
put $NAME/palpatine-agent.service lib/systemd/system/palpatine-agent.service
put <($NAME/palpatine man | gzip -9n) usr/share/man/man1/palpatine.1.gz
put <($NAME/palpatine completions bash) usr/share/bash-completion/completions/palpatine
put <($NAME/palpatine completions zsh) usr/share/zsh/vendor-completions/_palpatine
put <($NAME/palpatine completions fish) usr/share/fish/vendor_completions.d/palpatine.fish
put <(cat $NAME/LICENSE-MIT) usr/share/doc/palpatine/copyright
cp -r "$ROOT"/{README.md,docs} deb/usr/share/doc/palpatine
put "$ROOT/packaging/debian/paranoid.conf" etc/systemd/system/palpatine-agent.service.d/paranoid.conf
put <(find deb/etc -type f -printf '/etc/%P\n') DEBIAN/conffiles
put <(sed "s/@VERSION@/$VERSION/; s/@ARCH@/$ARCH/; s/@GLIBC@/$GLIBC/" "$ROOT/packaging/debian/control") DEBIAN/control
for script in postinst prerm; do put "$ROOT/packaging/debian/$script" DEBIAN/$script 755; done
dpkg-deb --root-owner-group -Zxz --build deb "$OUT/palpatine_${VERSION}_$ARCH.deb" > /dev/null
"#;

/// Installs each in a folder of its own, and records with it. The tarball's runs on the old glibc.
const TRY: &str = r#"
mkdir -p tar root/var/lib/dpkg; tar -C tar --strip-components 1 -xf "$OUT"/palpatine-$VERSION-*.tar.gz
dpkg --root "$PWD/root" --force-depends,not-root,script-chrootless --log /dev/null -i "$OUT"/palpatine_${VERSION}_*.deb &> said || { cat said; false; }
for run in "$(ls "$SYSROOT"/lib64/ld-linux*) --library-path $SYSROOT/lib64:$SYSROOT/usr/lib64 tar/palpatine" root/usr/bin/palpatine; do
    $run record -q -- ./split 500; $run report | grep ' sixty ' | tail -1
done
ls -l "$OUT"
"#;

pub fn run() -> Result<()> {
    ensure!(
        on_path("micromamba") && on_path("dpkg-deb"),
        "this needs dpkg-deb, and micromamba to fetch glibc {GLIBC} from conda-forge"
    );
    let (arch, folder) = (std::env::consts::ARCH, cache().join(format!("glibc-{GLIBC}")));
    let sysroot = folder.join(format!("{arch}-conda-linux-gnu/sysroot"));
    if !sysroot.exists() {
        let package = format!("sysroot_linux-{}={GLIBC}", arch.trim_start_matches("x86_"));
        Command::new("micromamba")
            .args(["create", "-q", "-y", "-c", "conda-forge", &package, "libgcc", "-p"])
            .arg(&folder)
            .run()?;
        // This machine's own may need a newer glibc.
        std::fs::copy(folder.join("lib/libgcc_s.so.1"), sysroot.join("lib64/libgcc_s.so.1"))?;
    }
    let (old, triple) = (sysroot.display(), format!("{arch}-unknown-linux-gnu"));
    let link = [
        format!("--sysroot={old}"),
        format!("-B{old}/usr/lib64"),
        format!("-L{old}/usr/lib64"),
        format!("-L{old}/lib64"),
    ];
    let home = std::env::home_dir().unwrap_or_default();
    let paths = [
        format!("--remap-path-prefix={}=~", home.display()),
        format!("--remap-path-prefix={}=.", root().display()),
    ];
    let flags: Vec<String> =
        link.iter().map(|flag| format!("-Clink-arg={flag}")).chain(paths).collect();
    cargo(&format!("build --release --locked --target {triple}"))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CARGO_PROFILE_RELEASE_DEBUG", "false")
        .env("CFLAGS", &link[0])
        .run()?;
    let bench = Bench::new();
    let mut script = bench.build("split", "").command(&format!("{PACK}{TRY}"));
    script.envs([("VERSION", env!("CARGO_PKG_VERSION")), ("GLIBC", GLIBC)]);
    script
        .envs([
            ("BINARY", target().join(triple).join("release/palpatine")),
            ("OUT", target().join("dist")),
            ("ROOT", root().into()),
            ("SYSROOT", sysroot),
        ])
        .run()
}
