from jaxlearn.games import Game

STAG = Game.symmetric([[8, 8], [4, 10]], actions="TB")
MIXED = Game([[[9, 0], [0, 1]], [[0, 1], [1, 0]]])
FOLDED = Game([[[1, 0], [0, 18]], [[5, 0], [1, 0]]])
SEXES = Game([[[2, 0], [0, 1]], [[1, 0], [0, 2]]])
UNEVEN = Game([[[1, 4, 0], [2, 0, 3]], [[3, 0, 1], [0, 2, 4]]])
