//! Structured extraction: a type tells the model what to find, and plain code checks its arithmetic.

use islet_sdk::prelude::*;

#[data]
#[derive(Debug)]
struct Invoice {
    /// The company that sent the invoice.
    vendor: String,
    /// The invoice's number, as printed.
    number: String,
    /// When payment is due, as YYYY-MM-DD, if the invoice says.
    due_date: Option<String>,
    /// The ISO 4217 code, such as EUR.
    currency: String,
    /// Every charge, with tax, shipping and discounts as lines of their own.
    lines: Vec<Line>,
    /// The amount to pay, as printed.
    total: f64,
}

#[data]
#[derive(Debug)]
struct Line {
    description: String,
    /// The amount for the whole line. A discount is negative.
    amount: f64,
}

#[agent(
    examples = ["Invoice 17 from Acme Ltd, due 1 March 2027. Two anvils: 80 EUR. VAT: 16 EUR. Total: 96 EUR."],
    llm(model = "anthropic:claude-haiku-4-5", temperature = 0),
)]
async fn extract(text: String, ctx: &Context) -> AgentResult<Invoice> {
    if text.trim().is_empty() {
        return err("give the text of an invoice as the prompt");
    }
    ctx.stream.progress("Reading the invoice");
    let reply =
        ctx.llm.generate_object::<Invoice>(text).system("Extract the invoice. Invent nothing.").await?;

    let invoice = reply.object;
    let sum: f64 = invoice.lines.iter().map(|line| line.amount).sum();
    if (sum - invoice.total).abs() > 0.005 {
        return err(format!("the lines add up to {sum:.2}, but the total is {:.2}", invoice.total));
    }
    Ok(Success::new(invoice).reasoning("The lines add up to the total."))
}

#[cfg(test)]
mod tests {
    use islet_sdk::testing::FakeHost;

    use super::*;

    async fn extract_with_total(total: f64) -> AgentResult<Invoice> {
        let host = FakeHost::new();
        host.llm.reply(json!({
            "vendor": "Acme Ltd", "number": "17", "currency": "EUR", "total": total,
            "lines": [{"description": "Two anvils", "amount": 80}, {"description": "VAT", "amount": 16}],
        }));
        extract("Invoice 17 from Acme Ltd".into(), &host.context()).await
    }

    #[islet_sdk::test]
    async fn accepts_an_invoice_that_adds_up() {
        assert_eq!(extract_with_total(96.0).await.unwrap().data.vendor, "Acme Ltd");
    }

    #[islet_sdk::test]
    async fn refuses_one_that_does_not() {
        let failure = extract_with_total(69.0).await.unwrap_err();
        assert_eq!(failure.message(), "the lines add up to 96.00, but the total is 69.00");
    }
}
