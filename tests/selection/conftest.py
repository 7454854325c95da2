from tests.fixtures import frame_factory, in_spark, matrix_frame_factory, never_collected, shoppers

__all__ = ["frame_factory", "in_spark", "matrix_frame_factory", "never_collected", "shoppers"]
