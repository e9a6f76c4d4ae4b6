//! Checks the options of `#[agent]` by the rules in the WIT, and writes the metadata.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::parse::Parse;
use syn::{Error, Expr, ExprLit, ItemFn, Lit, LitStr, Result, Type};

use crate::handler::Handler;
use crate::options::{Entry, Options};

const OPTIONS: &[&str] = &[
    "id",
    "version",
    "description",
    "display_name",
    "summary",
    "constraints",
    "examples",
    "llm",
    "env",
    "http",
    "tools",
    "mcp",
    "use_workspace_skills",
    "input_schema",
    "output_schema",
];
const PROVIDERS: &[&str] = &["anthropic", "openai", "google", "groq", "openrouter", "local", "claude-code"];
const MAX_NAME_LENGTH: usize = 64;

pub(crate) fn expand(options: Options, function: &ItemFn, handler: &Handler) -> Result<TokenStream> {
    let mut options = options.only(OPTIONS)?;
    let id = id(options.text("id")?)?;
    let version = version(options.text("version")?)?;
    let description = description(options.text("description")?, function)?;
    let display_name = option(options.text("display_name")?);
    let summary = option(options.text("summary")?);
    let constraints = option(options.text("constraints")?);
    let examples = options.texts("examples")?;
    let skills = options.flag("use_workspace_skills")?;
    let llm = option(options.nested("llm")?.map(llm).transpose()?);
    let mut each = |name, expand: fn(Entry) -> Result<TokenStream>| -> Result<Vec<_>> {
        options.nested(name)?.unwrap_or_default().0.into_iter().map(expand).collect()
    };
    let (env, mcp) = (each("env", env_var)?, each("mcp", mcp_server)?);
    let http = options.texts("http")?;
    http.iter().try_for_each(check_host)?;
    let tools = options.texts("tools")?;
    let input_schema = option(schema(options.take("input_schema"), false)?.or(handler.input_schema()));
    let output_schema = schema(options.take("output_schema"), true)?;
    let output_schema = output_schema.map_or_else(|| handler.output_schema(), |schema| option(Some(schema)));
    Ok(quote! {
        ::islet_sdk::__private::Metadata {
            id: #id,
            version: #version,
            description: #description,
            display_name: #display_name,
            summary: #summary,
            constraints: #constraints,
            examples: &[#(#examples),*],
            input_schema: #input_schema,
            output_schema: #output_schema,
            use_workspace_skills: #skills,
            llm: #llm,
            env: ::std::vec![#(#env),*],
            mcp: ::std::vec![#(#mcp),*],
            http: &[#(#http),*],
            tools: &[#(#tools),*],
        }
    })
}

fn option(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}

fn ensure(holds: bool, span: Span, message: impl std::fmt::Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(span, message)) }
}

/// Whether `name` is 1 to 64 letters, digits and `punctuation`.
fn is_name(name: &str, punctuation: &str) -> bool {
    (1..=MAX_NAME_LENGTH).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn from_cargo(field: &str) -> String {
    std::env::var(format!("CARGO_PKG_{field}")).unwrap_or_default()
}

fn id(given: Option<LitStr>) -> Result<LitStr> {
    let package = || from_cargo("NAME").to_lowercase().replace('_', "-");
    let id = given.unwrap_or_else(|| LitStr::new(&package(), Span::call_site()));
    let text = id.value();
    let valid = is_name(&text, "-") && !text.starts_with('-') && text == text.to_lowercase();
    ensure(valid, id.span(), "`id` must be 1 to 64 characters of a-z, 0-9 and `-`, and not start with `-`")?;
    Ok(id)
}

fn version(given: Option<LitStr>) -> Result<TokenStream> {
    let Some(version) = given else { return Ok(quote!(::core::env!("CARGO_PKG_VERSION"))) };
    let text = version.value();
    let valid = is_name(&text, ".+_-") && text.starts_with(char::is_alphanumeric);
    let rule =
        "`version` must be 1 to 64 letters, digits, `.`, `+`, `_` and `-`, and start with a letter or digit";
    ensure(valid, version.span(), rule)?;
    Ok(quote!(#version))
}

fn description(given: Option<LitStr>, function: &ItemFn) -> Result<TokenStream> {
    if let Some(description) = given {
        ensure(
            !description.value().trim().is_empty(),
            description.span(),
            "`description` must not be blank",
        )?;
        return Ok(quote!(#description));
    }
    if !from_cargo("DESCRIPTION").trim().is_empty() {
        return Ok(quote!(::core::env!("CARGO_PKG_DESCRIPTION")));
    }
    let docs = function.attrs.iter().filter(|attribute| attribute.path().is_ident("doc"));
    let lines = docs.filter_map(|doc| match &doc.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) => Some(line.value().trim().to_owned()),
        _ => None,
    });
    let paragraph =
        Vec::from_iter(lines.skip_while(String::is_empty).take_while(|line| !line.is_empty())).join(" ");
    let fix = "describe the agent: add `description = \"...\"` here or in Cargo.toml, or a doc comment";
    ensure(!paragraph.is_empty(), Span::call_site(), fix)?;
    Ok(quote!(#paragraph))
}

fn llm(options: Options) -> Result<TokenStream> {
    let mut options = options.only(&["provider", "model", "temperature", "max_tokens"])?;
    let (provider, model) = (options.text("provider")?, options.text("model")?);
    let providers = PROVIDERS.join(", ");
    if let Some(provider) = &provider {
        let known = PROVIDERS.contains(&provider.value().as_str());
        ensure(known, provider.span(), format!("unknown provider; use one of {providers}"))?;
    } else if let Some(model) = &model {
        let known = model.value().split_once(':').is_some_and(|(prefix, _)| PROVIDERS.contains(&prefix));
        ensure(known, model.span(), format!("write the model as `provider:model`, with one of {providers}"))?;
    }
    let temperature = number(options.take("temperature"), "0 to 2", |t: &f64| (0.0..=2.0).contains(t))?;
    let max_tokens = number(options.take("max_tokens"), "a whole number above 0", |max: &u32| *max > 0)?;
    let (provider, model) = (option(provider), option(model));
    Ok(quote! {
        ::islet_sdk::__private::LlmDefaults {
            provider: #provider, model: #model, temperature: #temperature, max_tokens: #max_tokens,
        }
    })
}

fn number<T>(entry: Option<Entry>, rule: &str, allowed: fn(&T) -> bool) -> Result<TokenStream>
where
    T: std::str::FromStr + ToTokens,
{
    let Some(entry) = entry else { return Ok(option(None::<T>)) };
    let number = match entry.parse(Lit::parse, "number")? {
        Lit::Int(number) => number.base10_digits().parse().ok(),
        Lit::Float(number) => number.base10_digits().parse().ok(),
        _ => None,
    };
    let number = number.filter(allowed);
    ensure(number.is_some(), entry.span, format!("`{}` must be {rule}", entry.name))?;
    Ok(option(number))
}

fn env_var(entry: Entry) -> Result<TokenStream> {
    let (name, span) = (entry.name.clone(), entry.span);
    let valid = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && name.starts_with(|c: char| !c.is_ascii_digit());
    ensure(valid, span, "a variable's name is letters, digits and `_`, and does not start with a digit")?;
    let mut options =
        entry.into_options()?.only(&["optional", "default", "description", "validation", "link"])?;
    let (default, validation) = (options.text("default")?, options.text("validation")?);
    if let Some(pattern) = &validation
        && let Err(error) = regex_syntax::parse(&pattern.value())
    {
        return Err(Error::new(pattern.span(), error));
    }
    let required = !options.flag("optional")? && default.is_none();
    let link = option(options.take("link").map(link).transpose()?);
    let [description, default, validation] = [options.text("description")?, default, validation].map(option);
    Ok(quote! {
        ::islet_sdk::__private::EnvVar {
            name: #name, description: #description, required: #required,
            default: #default, validation: #validation, link: #link,
        }
    })
}

fn link(entry: Entry) -> Result<TokenStream> {
    let incomplete = entry.error("expected `link(provider = \"...\", key = \"...\")`");
    let mut options = entry.into_options()?.only(&["provider", "key"])?;
    let (provider, key) = options.text("provider")?.zip(options.text("key")?).ok_or(incomplete)?;
    Ok(quote!((#provider, #key)))
}

fn mcp_server(entry: Entry) -> Result<TokenStream> {
    let (id, span) = (entry.name.clone(), entry.span);
    ensure(is_name(&id, "_-"), span, "a server's id is 1 to 64 letters, digits, `_` and `-`")?;
    if let Some(config) = entry.json_object() {
        return Ok(quote!((#id, #config)));
    }
    let mut options = entry.into_options()?.only(&["command", "args", "url"])?;
    let args = options.texts("args")?;
    let transport = match (options.text("command")?, options.text("url")?) {
        (Some(command), None) => quote!({"type": "stdio", "command": #command, "args": [#(#args),*]}),
        (None, Some(url)) if args.is_empty() => quote!({"type": "http", "url": #url}),
        _ => {
            return Err(Error::new(
                span,
                "an MCP server has either `command`, with optional `args`, or `url`",
            ));
        }
    };
    Ok(quote!((#id, ::islet_sdk::json!({"transport": #transport}).to_string())))
}

fn check_host(host: &LitStr) -> Result<()> {
    let text = host.value();
    let valid = !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || "/@?#".contains(c));
    ensure(valid, host.span(), "name a host, not a URL: `example.com`, `example.com:8443` or `*.example.com`")
}

fn schema(entry: Option<Entry>, for_output: bool) -> Result<Option<TokenStream>> {
    let Some(entry) = entry else { return Ok(None) };
    if let Some(schema) = entry.json_object() {
        return Ok(Some(schema));
    }
    let ty = entry.parse(Type::parse, "Type")?;
    Ok(Some(quote!(::islet_sdk::__private::schema_of::<#ty>(#for_output))))
}
