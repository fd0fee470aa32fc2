//! What a child can reach of the gateway and the machine. Each test runs as root and as another user.

mod control;
mod hiding;
mod launching;
mod network;
mod reduced;
mod replacing;
mod rig;
mod sandbox;
mod usual_work;
