"""The preconditioners that `PCG` takes: two of its own, and the eight of Cutajar et al. (2016).

In their formulas, ``K`` is the covariance between the rows without their noise ``D``, the task
covariance included, and ``Q = K_XU K_UU⁻¹ K_UX`` for a set ``U`` of the rows.
"""
