//! Custom resources, annotation keys and their parsers.
