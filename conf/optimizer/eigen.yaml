name: eigen
