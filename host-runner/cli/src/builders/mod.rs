//! From source in any language to a component.

mod programs;
mod python;
mod rust;
mod typescript;
mod workshop;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use islet_host::cache::Folder;
use islet_host::journal::Journal;
use islet_host::{Failure, FailureKind, Host, LoadOptions};
use tokio::sync::Semaphore;

use self::workshop::Workshop;
pub use self::workshop::{cache_dir, kind_of_folder};

/// Each build holds a few components in memory, and most keep a core busy.
static TURNS: Semaphore = Semaphore::const_new(4);

/// What a build is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Quickest to build: an interpreter's prebuilt runtime takes the source at run time.
    Dev,
    /// Self-contained, and quickest to run. Equal source gives equal bytes.
    Snapshot,
}

impl Form {
    /// Addresses, and how often an interpreter reads the clock for itself, depend on the form. A run with a journal
    /// therefore takes the one that is deployed, and cannot differ from it.
    pub fn for_run(journal: &Journal) -> Self {
        match journal {
            Journal::Off => Self::Dev,
            // Source was recorded in this form then.
            Journal::Replay(recording) if recording.header.version == 1 => Self::Dev,
            _ => Self::Snapshot,
        }
    }
}

pub struct Built {
    pub component: PathBuf,
    /// What the user called the agent.
    name: String,
    /// If the component is an interpreter's runtime, the source that it is to take.
    source: Option<Arc<[u8]>>,
    /// The files that went into it, where they may be more than the source in its folder.
    pub inputs: Vec<PathBuf>,
    /// Keeps the component in the cache for as long as this lives.
    _in_use: Vec<Folder>,
}

impl Built {
    pub fn component(component: PathBuf) -> Self {
        let name = component.display().to_string();
        Self { component, name, source: None, inputs: Vec::new(), _in_use: Vec::new() }
    }

    fn runtime(component: PathBuf, source: Vec<u8>) -> Self {
        Self { source: Some(source.into()), ..Self::component(component) }
    }

    /// `options`, with what the host must know to load this.
    pub fn load_options(&self, options: LoadOptions) -> LoadOptions {
        LoadOptions { source: self.source.clone(), name: Some(self.name.clone()), ..options }
    }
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

/// Builds `source` if it has changed.
pub async fn build(source: &Path, form: Form, host: &Host) -> Result<Built, Failure> {
    let _turn = TURNS.acquire().await;
    let (source, host) = (source.to_owned(), host.clone());
    let build = move || {
        let workshop = Workshop::new(&source, &host);
        let built = match language_of(&source)? {
            Language::Rust => rust::build(&source, form),
            Language::Python => python::build(&workshop, form),
            Language::Typescript => typescript::build(&workshop, form),
        }?;
        Ok(workshop.finish(built))
    };
    let built: Result<Built> =
        tokio::task::spawn_blocking(build).await.unwrap_or_else(|error| Err(error.into()));
    built.map_err(|error| Failure::new(FailureKind::Component, format!("{error:#}")))
}
