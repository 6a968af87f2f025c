"""The public names."""

import componentvec as cv


def test_the_public_names():
    expected = """Axis ComponentList ComponentMatrix ComponentVector Space Struct accelerated
        compile_ivp differential_evolution flat_function flat_rhs from_frame from_pytree full
        getaxis getdata hessian is_available jacobian least_squares load map_leaves minimize pack
        plot profile propagate reduce_batch replace root save solve_ensemble solve_ivp sparse_matrix
        steady_state to_frame to_pytree to_xarray zeros zeros_like""".split()
    assert cv.__all__ == expected == [n for n in dir(cv) if n[0] != "_" and n != "torch"]
    for name in set(expected) - {"accelerated"}:
        assert getattr(cv, name).__doc__
        assert getattr(cv, name).__module__ == "componentvec"
    public = [name for name in dir(cv.Axis) if name[0] != "_"]
    assert public == "c_struct indices keys labels record_dtype shapes size slice".split()
