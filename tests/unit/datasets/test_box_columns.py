import pytest

from dtex.datasets.lists import read_list
from dtex.errors import InputError
from dtex.images.geometry import Box


def read_box(directory, columns, cells):
    (directory / "list.csv").write_text(f"path,{columns}\na.png,{cells}\n")
    (sample,) = read_list(str(directory / "list.csv"))
    return sample.box


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("xmin,ymin,xmax,ymax", "10,20,40,60"),
        ("XMin,XMax,YMin,YMax", "10,40,20,60"),
        ("x_min,y_min,x_max,y_max", "10.0,20.00,40.0000,6e1"),
        ("x1,y1,x2,y2", "10,20,40,60"),
        ("x0,y0,x1,y1", "10,20,40,60"),
        ("left,top,right,bottom", "10,20,40,60"),
        ("xtl,ytl,xbr,ybr", "10,20,40,60"),
        ("Roi.X1,Roi.Y1,Roi.X2,Roi.Y2", "10,20,40,60"),
        ("knot_xmin,knot_ymin,knot_xmax,knot_ymax", "10,20,40,60"),
        ("min_row,min_col,max_row,max_col", "20,10,60,40"),
        ("x,y,w,h", "10,20,30,40"),
        ("left,top,width,height", "10,20,30,40"),
        ("xmin,ymin,width,height", "10,20,30,40"),
        ("x (px),y (px),width (px),height (px)", "10,20,30,40"),
        ("bbox_x,bbox_y,bbox_width,bbox_height,width,height", "10,20,30,40,640,480"),
        ("width,height,class,xmin,ymin,xmax,ymax", "640,480,oak,10,20,40,60"),
        ("x,y,width,height,xmin,ymin,xmax,ymax", "10,20,30,40,10,20,40,60"),
        ("x,y,width,height,xmin,ymin,xmax,ymax", ",,,,10,20,40,60"),
        ("x,y,width,height,cx,cy,bbox", "10,20,30,40,25,40,10 20 30 40"),
    ],
)
def test_box_column_spellings(tmp_path, columns, cells):
    assert read_box(tmp_path, columns, cells) == Box(10, 20, 30, 40)


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("width,height", "640,480"),
        ("width,height,xmin,ymin,xmax,ymax", "640,480,,,,"),
        ("y", "1"),
        ("box,region,stage_x,stage_y", "12,north,5,6"),
        ("bbox", "[]"),
    ],
)
def test_row_without_box_is_full_image(tmp_path, columns, cells):
    assert read_box(tmp_path, columns, cells) is None


@pytest.mark.parametrize(
    ("columns", "cells", "message"),
    [
        ("xmin,ymin,xmax,ymax", "10.5,20,40,60", "xmin '10.5', which is fractional"),
        ("xmin,ymin,xmax,ymax", "0.1,0.2,0.5,1.002e0", "normalised"),
        ("xmin,ymin,xmax,ymax", "0.125,0.2,0.5,1.000", "normalised"),
        ("x,y,w,h", "0,0,1,1", "normalised"),
        ("xmin,ymin,xmax,ymax", "40,20,10,60", "xmax '10'.* 41 or more"),
        ("xmin,ymin,xmax,ymax", "-1,20,10,60", "xmin '-1'"),
        ("xmin,ymin,xmax,ymax", "10,20,40", "ymax ''"),
        ("xmin,ymin,xmax", "10,20,40", "incomplete .* xmin,ymin,xmax"),
        ("xmin,ymin,xmax,width,height", "10,20,40,640,480", "incomplete .* xmax"),
        ("x1,y1,x2,width,height", "10,20,40,640,480", "incomplete .* x2"),
        ("x,y,width", "10,20,30", "incomplete .* x,y"),
        ("x,width,height", "10,20,30", "incomplete"),
        ("x1,y1,x2,y2,x3,y3,x4,y4", "1,1,9,2,9,9,1,9", "unknown .* x3"),
        ("bbox-0,bbox-1,bbox-2,bbox-3", "1,2,30,40", "unknown .* bbox-0"),
        ("x_center,y_center,width,height", "0.5,0.5,0.2,0.2", "centres"),
        ("x,y,width,height,xmin,ymin,xmax,ymax", "10,20,30,40,10,20,41,60", "different boxes"),
        ("x,y,w,h,width,height", "10,20,30,40,640,480", "different boxes"),
        ("x,y,y,width,height", "1,2,3,30,40", "more than one column named y"),
        ("bbox", '"[10.0, 20.0, 30.0, 40.0]"', "single column bbox"),
    ],
)
def test_invalid_box_raises(tmp_path, columns, cells, message):
    with pytest.raises(InputError, match=message):
        read_box(tmp_path, columns, cells)
