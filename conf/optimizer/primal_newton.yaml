name: primal_newton
