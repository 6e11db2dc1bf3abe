"""Operations that build on the gate, and the `Gate` API."""
