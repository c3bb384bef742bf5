name: lloyd
