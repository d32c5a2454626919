//! Running a federation: several controllers, and members that are confined, far away, old or leaving.

mod access;
mod leader;
mod leaving;
mod members;
