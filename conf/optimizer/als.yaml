name: als
