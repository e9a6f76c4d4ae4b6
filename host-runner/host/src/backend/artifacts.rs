//! Friday's artifact tools, on a local folder.
