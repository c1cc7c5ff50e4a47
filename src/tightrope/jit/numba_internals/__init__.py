"""All that uses Numba and llvmlite, private parts included. An import contract keeps them from the rest.

The times are of one small kernel, `symmetric.invert` on 16 x 16, with each use taken out in turn (Numba 0.68, one
run each, so a difference under 5% is noise). With all of them it compiles in 1.5 s and runs in 2.9 us.

- `lanes`, vectors of eight floats: plain loops, left to the compiler's vectoriser, run in 9.4 us.
- `references`, a state as one pointer: passed as a tuple, its three arrays compile in 1.8 s and add 0.06 us to a
  call. That cost grows with the state: a tuple of ten arrays takes 2 us to pass, and a policy has dozens.
- `objects`, Python's objects inside kernels: they halve the time of a live round on dict rows.
- `intermediate`, no machine code for inner kernels: 2.1 s to compile without it.
- `intermediate.make_callable`, one compile of a kernel for all its callers, and `compiler.LEAN`, no reference counts:
  no difference on this kernel. They are for the deep calls of a whole step, where they are not measured.
- `machine_code` and `compiler.toolchain`: a correct cache. Numba's own goes on running old code after an edit to a
  kernel in another file. Loading without setting up the compiler also halves a warm start.
- `processors`: a cache that serves other machines.
- `shortcuts`: about a tenth of a whole policy's first compile. `lowering`: about a fifth.
- `intermediate`'s units: entries share most of their machine code, which more than halves `tightrope compile`.
- The two locks and `before_each_function`: a compile that survives a fork and Ctrl-C.

Numba's lower bound is the first version with LLVM's new pass manager, which `intermediate` calls. Its upper bound is
the newest version tested, since private parts may change in any release. Run `tests/jit` before raising it.
"""
