use std::collections::BTreeMap;
use std::{error, fmt, io};

use islet_sdk::__private::run;
use islet_sdk::prelude::*;

fn encoded(data: impl Serialize) -> Result<String, Failure> {
    Ok(run(async { ok(data) })?.data)
}

#[test]
fn numbers_that_json_cannot_hold_fail_the_run() {
    let nested = BTreeMap::from([("a", vec![Some((1, f32::INFINITY))])]);
    for outcome in [encoded(f64::NAN), encoded(nested)] {
        assert_eq!(
            outcome.unwrap_err().message(),
            "the result is not valid JSON: JSON cannot hold NaN or Infinity"
        );
    }
    assert_eq!(encoded((None::<f64>, 0.5, u128::MAX)).unwrap(), format!("[null,0.5,{}]", u128::MAX));
}

#[test]
#[should_panic = "NaN"]
fn the_json_macro_does_not_hide_them() {
    json!({"mean": [0.0_f64.ln()]});
}

#[test]
fn a_failure_names_the_causes_of_its_error() {
    #[derive(Debug)]
    struct Saving(io::Error);

    impl fmt::Display for Saving {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("cannot save")
        }
    }

    impl error::Error for Saving {
        fn source(&self) -> Option<&(dyn error::Error + 'static)> {
            Some(&self.0)
        }
    }

    assert_eq!(Failure::from(Saving(io::Error::other("disk full"))).message(), "cannot save: disk full");
}
