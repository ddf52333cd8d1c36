# Written by `make generated`, from the lists of names in the modules imported here.
from dy2st.tensor.functions import (
    decompositions, matrices, norms, products, shapes, statistics, subspaces
)

cholesky = decompositions.cholesky; cholesky_inverse = decompositions.cholesky_inverse
cholesky_solve = decompositions.cholesky_solve; det = decompositions.det; eig = decompositions.eig
eigh = decompositions.eigh; eigvals = decompositions.eigvals; eigvalsh = decompositions.eigvalsh
inv = decompositions.inv; lstsq = decompositions.lstsq; lu = decompositions.lu
lu_solve = decompositions.lu_solve; lu_unpack = decompositions.lu_unpack
matrix_exp = decompositions.matrix_exp; matrix_power = decompositions.matrix_power
matrix_rank = decompositions.matrix_rank; multi_dot = decompositions.multi_dot
pinv = decompositions.pinv; qr = decompositions.qr; slogdet = decompositions.slogdet
solve = decompositions.solve; svd = decompositions.svd; svdvals = decompositions.svdvals
triangular_solve = decompositions.triangular_solve; diagonal = matrices.diagonal; cond = norms.cond
matrix_norm = norms.matrix_norm; norm = norms.norm; vector_norm = norms.vector_norm
cross = products.cross; matmul = products.matmul; vecdot = products.vecdot
matrix_transpose = shapes.matrix_transpose; corrcoef = statistics.corrcoef; cov = statistics.cov
householder_product = subspaces.householder_product; ormqr = subspaces.ormqr
pca_lowrank = subspaces.pca_lowrank; svd_lowrank = subspaces.svd_lowrank
