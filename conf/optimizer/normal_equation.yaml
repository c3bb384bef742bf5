name: normal_equation
