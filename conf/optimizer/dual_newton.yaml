name: dual_newton
