//! A new Rust project: its place among Cargo workspaces, and manifests that let the SDK stand alone.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use toml::{Table, Value};
use wildmatch::WildMatch;

use super::{Files, Template, VENDORED_SDK, files_of};

// The manifests lie apart under other names, since `cargo package` leaves out a folder that holds a Cargo.toml.
static SDK: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/embedded/rust/sdk");
const WORKSPACE: &str = include_str!("../../../embedded/rust/manifests/workspace.toml");
const MANIFESTS: [(&str, &str); 2] = [
    ("Cargo.toml", include_str!("../../../embedded/rust/manifests/sdk.toml")),
    ("macros/Cargo.toml", include_str!("../../../embedded/rust/manifests/macros.toml")),
];

const OWN_WORKSPACE: &str = "
# A workspace of its own, so that it builds inside any other.
[workspace]
exclude = [\"__SDK__\"]
";

pub fn template(folder: &Path, id: &str) -> Result<Template> {
    // The suffix keeps a project called `test` or `std` from hiding that crate.
    let library = format!("{}_agent", id.replace('-', "_"));
    let mut manifest = include_str!("../../../templates/rust/manifest.toml").replace("__LIB__", &library);
    // A workspace whose `members` already match the folder would break on a second root, or a second SDK.
    let (sdk_folder, has_sdk) = match depth_as_member(folder) {
        Some(depth) => {
            let shared = "../".repeat(depth) + VENDORED_SDK;
            let has_sdk = folder.join(&shared).join("Cargo.toml").exists();
            (shared, has_sdk)
        }
        None => {
            manifest += OWN_WORKSPACE;
            (VENDORED_SDK.to_owned(), false)
        }
    };
    Ok(Template {
        entry: "src/lib.rs",
        test_command: "cargo test",
        ignored: "/target\n",
        texts: vec![
            ("Cargo.toml", manifest),
            ("src/lib.rs", include_str!("../../../templates/rust/src/lib.rs").to_owned()),
        ],
        sdk_folder,
        sdk: if has_sdk { Files::new() } else { sdk()? },
    })
}

/// How far `folder` lies below a workspace that lists it.
fn depth_as_member(folder: &Path) -> Option<usize> {
    let (root, workspace) = folder.ancestors().skip(1).find_map(|root| {
        let mut manifest: Table = fs::read_to_string(root.join("Cargo.toml")).ok()?.parse().ok()?;
        Some((root, manifest.remove("workspace")?))
    })?;
    let inner = folder.strip_prefix(root).ok()?;
    let paths =
        |key| workspace.get(key).and_then(Value::as_array).into_iter().flatten().flat_map(Value::as_str);
    let depth = inner.iter().count();
    let matches = |pattern: &str| {
        let parts: Vec<_> = pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        parts.len() == depth
            && parts
                .iter()
                .zip(inner)
                .all(|(part, name)| WildMatch::new(part).matches(&name.to_string_lossy()))
    };
    let is_excluded = paths("exclude").any(|excluded| folder.starts_with(root.join(excluded)));
    (paths("members").any(matches) && !is_excluded).then_some(depth)
}

fn sdk() -> Result<Files> {
    let workspace: Table = WORKSPACE.parse()?;
    let workspace = workspace.get("workspace").context("the SDK has no workspace")?;
    let mut files = files_of(&SDK);
    for (path, manifest) in MANIFESTS {
        let mut manifest: Table = manifest.parse()?;
        manifest.retain(|section, _| !matches!(section, "dev-dependencies" | "lints"));
        for (section, entries) in &mut manifest {
            for (key, value) in entries.as_table_mut().into_iter().flatten() {
                if value.get("workspace").is_some() {
                    let inherited = workspace.get(section).and_then(|section| section.get(key));
                    *value = inherited.with_context(|| format!("the SDK's workspace lacks {key}"))?.clone();
                }
            }
        }
        files.push((path.into(), manifest.to_string().into_bytes()));
    }
    Ok(files)
}
