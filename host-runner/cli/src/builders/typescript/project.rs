//! An agent's source: which module it starts from, and which packages it needs.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::npm;
use crate::builders::workshop::{Workshop, key};

const SDK: &str = "islet-sdk";
/// Tried in this order, and then the `main` of package.json.
const ENTRIES: [&str; 8] = [
    "agent.ts",
    "agent.js",
    "src/agent.ts",
    "src/agent.js",
    "src/index.ts",
    "src/index.js",
    "index.ts",
    "index.js",
];
/// What npm reads beside package.json.
const NPM_FILES: [&str; 2] = ["package-lock.json", ".npmrc"];

pub struct Project {
    /// Stack traces name files from here.
    pub root: PathBuf,
    /// Relative to `root`.
    pub entry: PathBuf,
    manifest: Manifest,
}

/// The nearest package.json.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    #[serde(skip)]
    folder: PathBuf,
    version: Option<String>,
    description: Option<String>,
    main: Option<PathBuf>,
    dependencies: BTreeMap<String, String>,
    overrides: serde_json::Map<String, Value>,
}

impl Project {
    pub fn find(source: &Path) -> Result<Self> {
        let path = source.canonicalize().with_context(|| format!("cannot read {}", source.display()))?;
        if let (false, Some(root), Some(name)) = (path.is_dir(), path.parent(), path.file_name()) {
            return Ok(Self { root: root.into(), entry: name.into(), manifest: Manifest::nearest(root)? });
        }
        let manifest = Manifest::nearest(&path)?;
        let mut entries = ENTRIES.into_iter().map(PathBuf::from).chain(manifest.main.clone());
        let entry = entries.find(|entry| path.join(entry).is_file()).with_context(|| {
            format!(
                "{} holds no agent: add agent.ts, or name the file as \"main\" in package.json",
                source.display()
            )
        })?;
        Ok(Self { root: path, entry, manifest })
    }

    /// What the agent's metadata defaults to.
    pub fn defaults(&self) -> Value {
        json!({ "version": self.manifest.version, "description": self.manifest.description })
    }

    /// A `node_modules` with the project's dependencies, if it has not installed them all itself. It lies in the
    /// cache, so a build leaves the author's folder as it was.
    pub fn missing_packages(&self, workshop: &Workshop<'_>) -> Result<Option<PathBuf>> {
        let Manifest { folder: home, dependencies, overrides, .. } = &self.manifest;
        // The SDK comes from this program, never from a registry.
        let needed = dependencies.iter().filter(|(name, _)| *name != SDK);
        let is_installed = |name| home.ancestors().any(|dir| dir.join("node_modules").join(name).exists());
        if needed.clone().all(|(name, _)| is_installed(name)) {
            return Ok(None);
        }

        let needed: BTreeMap<_, _> = needed.map(|(name, spec)| (name, anchored(spec, home))).collect();
        let mut files =
            vec![("package.json", json!({ "dependencies": needed, "overrides": overrides }).to_string())];
        files.extend(
            NPM_FILES.iter().filter_map(|name| Some((*name, fs::read_to_string(home.join(name)).ok()?))),
        );
        let name = format!("typescript-packages-{}", key(files.iter().map(|(_, content)| content)));
        let folder = workshop.folder(&name, |folder| {
            let _step = workshop.step("Installing the dependencies of");
            files.iter().try_for_each(|(name, content)| fs::write(folder.join(name), content))?;
            let installed = npm(folder, &["install"]);
            // Not kept, since they may hold a registry's token.
            files.iter().try_for_each(|(name, _)| fs::remove_file(folder.join(name)))?;
            installed.with_context(|| format!("cannot install the dependencies of {}", home.display()))
        })?;
        Ok(Some(folder.join("node_modules")))
    }
}

impl Manifest {
    fn nearest(start: &Path) -> Result<Self> {
        let Some(folder) = start.ancestors().find(|folder| folder.join("package.json").is_file()) else {
            return Ok(Self::default());
        };
        let path = folder.join("package.json");
        let read = || -> Result<Self> {
            Ok(serde_json::from_str(fs::read_to_string(&path)?.trim_start_matches('\u{feff}'))?)
        };
        let manifest = read().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { folder: folder.into(), ..manifest })
    }
}

/// Makes a dependency on a local path mean the same from any folder.
fn anchored(spec: &str, home: &Path) -> String {
    match spec.strip_prefix("file:").or(spec.starts_with('.').then_some(spec)) {
        Some(path) => format!("file:{}", home.join(path).display()),
        None => spec.to_owned(),
    }
}
