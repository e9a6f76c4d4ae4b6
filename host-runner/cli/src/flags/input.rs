//! The prompt and context of one run.

use std::io::Read;
use std::path::{Path, PathBuf};

use islet_host::{Failure, FailureKind, MAX_PAYLOAD, RequestContext, RunRequest};

/// What to ask an agent, and how to print its answer.
#[derive(clap::Args, Clone)]
pub struct InputArgs {
    /// The prompt, or `-` to read it from stdin
    prompt: Option<String>,
    /// Friday's context as JSON: env, config, input, session, output_schema and skills
    #[arg(long, value_name = "FILE")]
    pub context: Option<PathBuf>,
    /// Print one JSON object with the data or the error
    #[arg(long)]
    pub json: bool,
}

impl InputArgs {
    pub fn request(&self) -> Result<RunRequest, Failure> {
        Ok(RunRequest { prompt: self.prompt()?, context: self.context()? })
    }

    pub fn prompt(&self) -> Result<String, Failure> {
        match self.prompt.as_deref() {
            Some("-") => read_text(Ok(std::io::stdin()), "stdin"),
            prompt => Ok(prompt.unwrap_or_default().to_owned()),
        }
    }

    pub fn context(&self) -> Result<Option<RequestContext>, Failure> {
        self.context.as_deref().map(read_context).transpose()
    }
}

fn read_text(source: std::io::Result<impl Read>, name: &str) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    let text = match source.and_then(|source| source.take(MAX_PAYLOAD as u64 + 1).read_to_end(&mut bytes)) {
        Ok(length) if length > MAX_PAYLOAD => Err("it is over the limit of 32 MiB".to_owned()),
        Ok(_) => String::from_utf8(bytes).map_err(|error| format!("it is not UTF-8 text: {error}")),
        Err(error) => Err(error.to_string()),
    };
    text.map_err(|fault| Failure::new(FailureKind::Input, format!("cannot read {name}: {fault}")))
}

fn read_context(path: &Path) -> Result<RequestContext, Failure> {
    let name = path.display().to_string();
    let context = RequestContext::from_written(&read_text(std::fs::File::open(path), &name)?);
    context.map_err(|failure| Failure::new(failure.kind, format!("{name}: {failure}")))
}
