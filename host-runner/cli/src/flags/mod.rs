//! Groups of flags, and the options that they stand for.

mod broker;
mod grants;
mod http;
mod input;
mod jobs;
mod waiting;

pub use self::broker::BrokerFlags;
pub use self::grants::{AccessFlags, Grants};
pub use self::http::HttpFlags;
pub use self::input::InputArgs;
pub use self::jobs::{JobFlags, StreamFlags};
pub use self::waiting::WaitFlags;
