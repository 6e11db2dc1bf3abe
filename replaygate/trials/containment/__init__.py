"""Keep a worker, its threads and its child processes from changing anything outside the trial.

`Sandbox` is the entry point. It owns a worker's `TrialDirectory` and a `Supervisor`, to which the kernel
submits each system call that could write a file, open a connection or signal a process. The supervisor asks
`WritePolicy` or `NetworkPolicy`, and reports each refusal to the worker through their shared memory. At the
`python` level a `GuardServer` replaces the supervisor, and audit hooks in the worker submit the attempts.

This stops accidents. It is no defense against hostile code, which can change a system call's arguments
between the decision and its execution.
"""
