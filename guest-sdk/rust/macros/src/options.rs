//! The grammar of `#[agent(...)]`: `flag`, `name = value` and `name(options)`.

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Ident, LitStr, Result, Token, Type, bracketed, parenthesized, token};

#[derive(Default)]
pub(crate) struct Options(pub(crate) Vec<Entry>);

pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) span: Span,
    pub(crate) value: Value,
}

pub(crate) enum Value {
    Flag,
    Assigned(TokenStream),
    Nested(Options),
}

impl Parse for Options {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut entries: Vec<Entry> = Vec::new();
        for entry in Punctuated::<Entry, Token![,]>::parse_terminated(input)? {
            if entries.iter().any(|earlier| earlier.name == entry.name) {
                return Err(entry.error(format!("`{}` is given twice", entry.name)));
            }
            entries.push(entry);
        }
        Ok(Self(entries))
    }
}

impl Parse for Entry {
    fn parse(input: ParseStream) -> Result<Self> {
        let span = input.span();
        let name = if input.peek(LitStr) {
            input.parse::<LitStr>()?.value()
        } else {
            Ident::parse_any(input)?.to_string()
        };
        let value = if input.peek(token::Paren) {
            let nested;
            parenthesized!(nested in input);
            Value::Nested(nested.parse()?)
        } else if input.parse::<Option<Token![=]>>()?.is_none() {
            Value::Flag
        } else if input.peek(Ident) && input.fork().parse::<Type>().is_ok() {
            // A type may hold commas of its own.
            Value::Assigned(quote::ToTokens::into_token_stream(input.parse::<Type>()?))
        } else {
            let more = || (!input.is_empty() && !input.peek(Token![,])).then(|| input.parse::<TokenTree>());
            Value::Assigned(std::iter::from_fn(more).collect::<Result<_>>()?)
        };
        Ok(Self { name, span, value })
    }
}

impl Options {
    /// Refuses any option that is not `known`.
    pub(crate) fn only(self, known: &[&str]) -> Result<Self> {
        match self.0.iter().find(|entry| !known.contains(&entry.name.as_str())) {
            Some(entry) => {
                Err(entry.error(format!("unknown option `{}`; use {}", entry.name, known.join(", "))))
            }
            None => Ok(self),
        }
    }

    pub(crate) fn take(&mut self, name: &str) -> Option<Entry> {
        self.0.iter().position(|entry| entry.name == name).map(|at| self.0.remove(at))
    }

    pub(crate) fn text(&mut self, name: &str) -> Result<Option<LitStr>> {
        self.take(name).map(|entry| entry.parse(<LitStr as Parse>::parse, "\"text\"")).transpose()
    }

    pub(crate) fn texts(&mut self, name: &str) -> Result<Vec<LitStr>> {
        let list = |input: ParseStream| {
            let items;
            bracketed!(items in input);
            Ok(Punctuated::<LitStr, Token![,]>::parse_terminated(&items)?.into_iter().collect())
        };
        self.take(name).map_or(Ok(Vec::new()), |entry| entry.parse(list, "[\"text\", ...]"))
    }

    pub(crate) fn flag(&mut self, name: &str) -> Result<bool> {
        match self.take(name) {
            None => Ok(false),
            Some(Entry { value: Value::Flag, .. }) => Ok(true),
            Some(entry) => Ok(entry.parse(syn::LitBool::parse, "true")?.value),
        }
    }

    pub(crate) fn nested(&mut self, name: &str) -> Result<Option<Options>> {
        self.take(name).map(Entry::into_options).transpose()
    }
}

impl Entry {
    pub(crate) fn error(&self, message: impl std::fmt::Display) -> Error {
        Error::new(self.span, message)
    }

    /// The value after `=`. `shape` shows what it should look like.
    pub(crate) fn parse<P: Parser>(&self, parser: P, shape: &str) -> Result<P::Output> {
        let parsed =
            if let Value::Assigned(tokens) = &self.value { parser.parse2(tokens.clone()).ok() } else { None };
        parsed.ok_or_else(|| self.error(format!("expected `{} = {shape}`", self.name)))
    }

    /// The text of the value after `=`, if it is `{ JSON }`.
    pub(crate) fn json_object(&self) -> Option<TokenStream> {
        let group = self.parse(proc_macro2::Group::parse, "{ ... }").ok()?;
        (group.delimiter() == proc_macro2::Delimiter::Brace)
            .then(|| quote::quote!(::islet_sdk::json!(#group).to_string()))
    }

    pub(crate) fn into_options(self) -> Result<Options> {
        match self.value {
            Value::Flag => Ok(Options::default()),
            Value::Nested(options) => Ok(options),
            Value::Assigned(_) => Err(self.error(format!("expected `{}(...)`", self.name))),
        }
    }
}
