"""Store maintenance: integrity checking and garbage collection."""
