//! The attributes of `islet-sdk`. Use them through that crate.

mod handler;
mod metadata;
mod options;

use proc_macro::TokenStream;
use quote::quote;
use syn::parse::Nothing;
use syn::{DeriveInput, Error, ItemFn, parse_macro_input};

/// Makes an `async fn` the crate's agent. The function stays as written, so tests can call it.
///
/// It returns `AgentResult<T>`, and takes any of these, in any order:
///
/// | Parameter | Receives |
/// |---|---|
/// | `String` or `&str` | the prompt |
/// | `&Context` or `Context` | the context |
/// | any other type, with `#[data]` | the first object in `ctx.input` or the prompt that fits it |
///
/// Every option may be left out:
///
/// | Option | Meaning |
/// |---|---|
/// | `id`, `version`, `description` | Default to Cargo's. With no description there, the doc comment serves |
/// | `display_name`, `summary`, `constraints` | Text for people and planners |
/// | `examples = ["..."]` | Prompts that the agent handles well |
/// | `llm(provider, model, temperature, max_tokens)` | Defaults for `ctx.llm`, each as `name = value` |
/// | `env(NAME, NAME(...))` | Variables, with `optional`, `default`, `description`, `validation` and `link(provider, key)` |
/// | `http = ["host"]`, `tools = ["name"]` | What the agent asks the operator to grant |
/// | `mcp(id(command, args), id(url), id = { JSON })` | MCP servers that it asks for |
/// | `use_workspace_skills` | Has Friday fill `ctx.skills` |
/// | `input_schema`, `output_schema` | A type or `{ JSON }`, in place of the schema from the signature |
#[proc_macro_attribute]
pub fn agent(options: TokenStream, item: TokenStream) -> TokenStream {
    let function = parse_macro_input!(item as ItemFn);
    // The function is kept on an error too, so that its callers add no errors of their own.
    let glue = glue(options, &function).unwrap_or_else(Error::into_compile_error);
    quote!(#[allow(dead_code)] #function #glue).into()
}

fn glue(options: TokenStream, function: &ItemFn) -> syn::Result<proc_macro2::TokenStream> {
    let handler = handler::Handler::new(&function.sig)?;
    let metadata = metadata::expand(syn::parse(options)?, function, &handler)?;
    let execute = handler.execute();
    Ok(quote! {
        const _: () = {
            struct IsletAgent;

            impl ::islet_sdk::__private::Agent for IsletAgent {
                fn metadata() -> ::islet_sdk::__private::Metadata {
                    #metadata
                }

                #execute
            }

            ::islet_sdk::__export!(IsletAgent);
        };
    })
}

/// Derives `Serialize`, `Deserialize` and `JsonSchema`, with no need to depend on serde or schemars.
///
/// `#[serde(...)]` and `#[schemars(...)]` work below it. Doc comments become descriptions in the schema,
/// where a model reads them.
#[proc_macro_attribute]
pub fn data(options: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(options as Nothing);
    let item = parse_macro_input!(item as DeriveInput);
    quote! {
        #[derive(::islet_sdk::serde::Serialize, ::islet_sdk::serde::Deserialize, ::islet_sdk::schemars::JsonSchema)]
        #[serde(crate = "::islet_sdk::serde")]
        #[schemars(crate = "::islet_sdk::schemars")]
        #item
    }
    .into()
}

/// Makes an `async fn` a native test, in simulated time.
#[proc_macro_attribute]
pub fn test(options: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(options as Nothing);
    let ItemFn { attrs, vis, mut sig, block, .. } = parse_macro_input!(item as ItemFn);
    if sig.asyncness.take().is_none() {
        let message = "this test is not `async`, so plain `#[test]` will do";
        return Error::new_spanned(sig.fn_token, message).into_compile_error().into();
    }
    quote! {
        #[::core::prelude::v1::test]
        #(#attrs)*
        #vis #sig { ::islet_sdk::testing::block_on(async #block) }
    }
    .into()
}
