//! A typed agent whose input and output are not plain objects.

use islet_sdk::prelude::*;

#[data]
#[serde(tag = "operation", rename_all = "kebab-case")]
enum Operation {
    Count { range: Range },
    Double { numbers: Vec<u32> },
}

#[data]
struct Range {
    from: u32,
    to: u32,
}

#[agent]
async fn operate(operation: Operation, _ctx: &Context) -> AgentResult<Vec<u32>> {
    ok(match operation {
        Operation::Count { range } => (range.from..=range.to).collect(),
        Operation::Double { numbers } => numbers.iter().map(|number| number * 2).collect(),
    })
}
