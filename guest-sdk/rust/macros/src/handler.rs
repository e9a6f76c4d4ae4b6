//! Reads a handler's signature, and writes the call to it.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, FnArg, Ident, Result, ReturnType, Signature, Type};

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Prompt,
    Context,
    Input,
}

struct Parameter<'a> {
    role: Role,
    borrowed: bool,
    /// Without its `&`.
    ty: &'a Type,
}

impl<'a> Parameter<'a> {
    fn new(argument: &'a FnArg) -> Result<Self> {
        let FnArg::Typed(argument) = argument else {
            return Err(Error::new_spanned(argument, "an agent is a free function, so it takes no `self`"));
        };
        let (ty, borrowed) = match ungroup(&argument.ty) {
            Type::Reference(reference) if reference.mutability.is_some() => {
                return Err(Error::new_spanned(
                    reference,
                    "an agent's parameters are owned or `&`, never `&mut`",
                ));
            }
            Type::Reference(reference) => (ungroup(&reference.elem), true),
            ty => (ty, false),
        };
        let name = if let Type::Path(ty) = ty { ty.path.segments.last() } else { None };
        let role = match name.map(|segment| segment.ident.to_string()).as_deref() {
            Some("String" | "str") => Role::Prompt,
            Some("Context") => Role::Context,
            _ => Role::Input,
        };
        Ok(Self { role, borrowed, ty })
    }
}

/// Looks through the invisible group that `macro_rules!` puts around a type.
fn ungroup(ty: &Type) -> &Type {
    if let Type::Group(group) = ty { ungroup(&group.elem) } else { ty }
}

pub(crate) struct Handler<'a> {
    name: &'a Ident,
    parameters: Vec<Parameter<'a>>,
    returns: Span,
}

impl<'a> Handler<'a> {
    pub(crate) fn new(signature: &'a Signature) -> Result<Self> {
        if signature.asyncness.is_none() {
            return Err(Error::new_spanned(signature.fn_token, "an agent must be an `async fn`"));
        }
        if let Some(parameter) = signature.generics.type_params().next() {
            return Err(Error::new_spanned(parameter, "an agent cannot be generic"));
        }
        let ReturnType::Type(_, returns) = &signature.output else {
            return Err(Error::new_spanned(&signature.ident, "an agent must return `AgentResult<T>`"));
        };
        let mut parameters: Vec<Parameter> = Vec::new();
        for argument in &signature.inputs {
            let parameter = Parameter::new(argument)?;
            if parameters.iter().any(|earlier| earlier.role == parameter.role) {
                let message =
                    "an agent takes at most one prompt (`String`), one `&Context` and one typed input";
                return Err(Error::new_spanned(argument, message));
            }
            parameters.push(parameter);
        }
        Ok(Self { name: &signature.ident, parameters, returns: returns.span() })
    }

    /// A member of the `TypedInput` trait for the handler's typed input, if it has one.
    fn typed_input(&self, member: TokenStream) -> Option<TokenStream> {
        let ty = self.parameters.iter().find(|parameter| parameter.role == Role::Input)?.ty;
        Some(quote!(<#ty as ::islet_sdk::__private::TypedInput>::#member))
    }

    pub(crate) fn input_schema(&self) -> Option<TokenStream> {
        self.typed_input(quote!(schema()))
    }

    /// An `Option` of the schema. The type is inferred from a call, since it may be an alias or `impl Trait`.
    pub(crate) fn output_schema(&self) -> TokenStream {
        let name = self.name;
        let arguments = self.parameters.iter().map(|_| quote!(::islet_sdk::__private::never()));
        quote!({
            #[allow(unused_imports)]
            use ::islet_sdk::__private::{WithSchema as _, WithoutSchema as _};
            (&::islet_sdk::__private::Returns::of(|| #name(#(#arguments),*))).schema()
        })
    }

    pub(crate) fn execute(&self) -> TokenStream {
        // Hygienic, so that the handler itself may be called `prompt` or `input`.
        let [prompt, ctx, input] =
            ["prompt", "ctx", "input"].map(|name| Ident::new(name, Span::mixed_site()));
        let find_input =
            self.typed_input(quote!(find(&#prompt, &#ctx))).map(|find| quote!(let #input = #find?;));
        let arguments = self.parameters.iter().map(|parameter| {
            let value = match parameter.role {
                Role::Prompt => &prompt,
                Role::Context => &ctx,
                Role::Input => &input,
            };
            if parameter.borrowed { quote!(&#value) } else { quote!(#value) }
        });
        let mut name = self.name.clone();
        name.set_span(self.name.span().located_at(self.returns));
        let run = quote_spanned!(self.returns=> ::islet_sdk::__private::run(#name(#(#arguments),*)));
        quote! {
            fn execute(
                #prompt: ::std::string::String,
                #ctx: ::islet_sdk::Context,
            ) -> ::islet_sdk::AgentResult<::std::string::String> {
                #find_input
                #run
            }
        }
    }
}
