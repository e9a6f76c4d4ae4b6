//! From source in any language to a component.

mod cache;
mod programs;
mod python;
mod rust;
mod typescript;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use islet_host::{Failure, FailureKind};

/// What a build is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Quickest to build: an interpreter's prebuilt runtime takes the source at run time.
    Dev,
    /// Self-contained, and quickest to run.
    Snapshot,
}

pub struct Built {
    pub component: PathBuf,
    /// What the component reads through `islet:dev/source`. Never set for a snapshot.
    pub source: Option<Vec<u8>>,
    /// The files that went into it, where they may be more than the source in its folder.
    pub inputs: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Language {
    Rust,
    Python,
    Typescript,
}

fn language_of_file(path: &Path) -> Option<Language> {
    match path.extension()?.to_str()? {
        "py" => Some(Language::Python),
        "ts" | "mts" | "js" | "mjs" => Some(Language::Typescript),
        _ => None,
    }
}

/// The folder that `path` is or lies in, if it is source and not a component.
pub fn source_folder(path: &Path) -> Option<&Path> {
    if path.is_dir() { Some(path) } else { language_of_file(path).and(path.parent()) }
}

fn language_of(source: &Path) -> Result<Language> {
    // An entry file says more than a manifest, which may be there only for a linter.
    const MARKS: [(&str, Language); 7] = [
        ("Cargo.toml", Language::Rust),
        ("agent.py", Language::Python),
        ("agent.ts", Language::Typescript),
        ("agent.js", Language::Typescript),
        ("pyproject.toml", Language::Python),
        ("package.json", Language::Typescript),
        ("requirements.txt", Language::Python),
    ];
    if !source.metadata().with_context(|| format!("cannot read {}", source.display()))?.is_dir() {
        return language_of_file(source).with_context(|| {
            format!("{} is not source: give a folder, or a .py, .ts or .js file", source.display())
        });
    }
    let marked =
        MARKS.into_iter().find(|(file, _)| source.join(file).is_file()).map(|(_, language)| language);
    marked.with_context(|| {
        format!("{} holds no agent: expected Cargo.toml, agent.py or agent.ts", source.display())
    })
}

/// Builds `source` if it has changed. It blocks.
pub fn build(source: &Path, form: Form) -> Result<Built, Failure> {
    let built = language_of(source).and_then(|language| match language {
        Language::Rust => rust::build(source, form),
        Language::Python => python::build(source, form),
        Language::Typescript => typescript::build(source, form),
    });
    built.map_err(|error| Failure::new(FailureKind::Component, format!("{error:#}")))
}
